"""Calling native/bindings/c_api.cpp through ctypes."""

import ctypes
import json
from collections.abc import Callable, Generator, Sequence
from functools import cache
from typing import Any

from edgeproof.errors import EdgeproofError
from edgeproof.llama.native import Build
from edgeproof.system.files import Json

OnText = Callable[[str], object]


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Build().make("edgeproof-engine") / "libedgeproof-engine.so"))


def call(name: str, *arguments: object) -> Json:
    function = library()[f"edgeproof_{name}"]
    function.restype = ctypes.c_char_p
    reply: Json = json.loads(function(*arguments))
    if "error" in reply:
        raise EdgeproofError(reply["error"])
    return reply


def array(kind: Any, values: Sequence[object]) -> Any:
    return (kind * len(values))(*values)


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise EdgeproofError("the text is not valid Unicode") from None


class TextCallback:
    """`on_text` as a C function. What it raises cancels the generation, and is kept in `error`."""

    def __init__(self, on_text: OnText | None) -> None:
        self.error: BaseException | None = None
        # Ctrl-C is raised at the first line of Python that runs, and ctypes drops what a callback raises.
        # A generator resumes inside its `try`, where a function would start outside it.
        receiver = self._receive(on_text)
        next(receiver)
        self.pointer = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)(receiver.send)

    def _receive(self, on_text: OnText | None) -> Generator[bool, bytes, None]:
        go_on = True
        try:
            while True:
                piece = yield go_on
                go_on = not on_text or on_text(json.loads(piece)) is not False
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
        while True:
            yield False
