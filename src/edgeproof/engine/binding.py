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
    """The engine's shared library. It is compiled on first use."""
    return ctypes.CDLL(str(Build().make("edgeproof-engine") / "libedgeproof-engine.so"))


def call(name: str, *arguments: object) -> Json:
    """Call `edgeproof_<name>` in the library, and return its JSON reply. An error in the reply is raised."""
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
    """Wraps `on_text` as a C function, `pointer`. An exception in it cancels the generation, and is kept in `error`."""

    def __init__(self, on_text: OnText | None) -> None:
        self.error: BaseException | None = None
        # ctypes discards any exception that leaves a callback, and a pending Ctrl-C is raised as soon as Python
        # code runs. A plain function could get it before entering its `try`. A generator resumes inside its `try`.
        receiver = self._receive(on_text)
        next(receiver)
        self.pointer = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p)(receiver.send)

    def _receive(self, on_text: OnText | None) -> Generator[bool, bytes, None]:
        should_continue = True
        try:
            while True:
                piece = yield should_continue
                if on_text:
                    should_continue = on_text(json.loads(piece)) is not False
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
        while True:
            yield False
