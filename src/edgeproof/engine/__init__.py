"""The inference engine of native/, from Python."""

import ctypes
import json
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from edgeproof.errors import EdgeproofError
from edgeproof.llama.native import Build
from edgeproof.models.locate import find_gguf
from edgeproof.system.files import Json

Messages = Sequence[Mapping[str, str]]
OnText = Callable[[str], object]
DEFAULT_MAX_TOKENS = 256
_INT_MAX = 2**31 - 1


@dataclass(frozen=True)
class Generation:
    """`stop` is end_of_generation, max_tokens, context_full or cancelled."""

    tokens: list[int]
    stop: str
    prompt_tokens: int
    reused_tokens: int
    first_token_s: float
    handoff_bytes: int
    handoff_s: float
    seconds: float


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Build().make("edgeproof-engine") / "libedgeproof-engine.so"))


def _call(name: str, *arguments: object) -> Json:
    function = _library()[f"edgeproof_{name}"]
    function.restype = ctypes.c_char_p
    reply: Json = json.loads(function(*arguments))
    if "error" in reply:
        raise EdgeproofError(reply["error"])
    return reply


def _array(kind: Any, values: Sequence[object]) -> Any:
    return (kind * len(values))(*values)


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise EdgeproofError("the text is not valid Unicode") from None


def _assignment(key: str, value: object) -> bytes:
    text = ",".join(value) if isinstance(value, list | tuple) else str(value)
    if "\0" in key + text:
        raise EdgeproofError(f"{key} holds a NUL")
    return os.fsencode(f"{key}={text}")


class Engine:
    """Greedy generation. `model` is a MODEL, or a .conf file that names one.

    `options` are those of docs/engine.md, such as mode, device, kv and reuse_prefix; they override `config`.
    Calls from several threads take turns.
    """

    def __init__(
        self,
        model: str | Path,
        n_ctx: int | None = None,
        *,
        config: str | Path | None = None,
        environment: Mapping[str, str] | None = None,
        **options: object,
    ) -> None:
        if str(model).endswith(".conf"):
            config = model
        else:
            options["model"] = find_gguf(str(model))
        options |= {"n_ctx": n_ctx} | {f"env.{name}": value for name, value in (environment or {}).items()}
        assignments = [_assignment(key, value) for key, value in options.items() if value is not None]
        self._handle = ctypes.c_void_p()
        file = os.fsencode(config) if config else None
        loaded = _call(
            "load", ctypes.byref(self._handle), file, _array(ctypes.c_char_p, assignments), len(assignments)
        )
        self._release = weakref.finalize(self, _library().edgeproof_free, self._handle)
        self._lock = threading.RLock()
        self._lifetime = threading.Lock()  # Keeps `cancel`, which must not wait its turn, from racing `free`.
        self._current: object = None
        self.mode: str = loaded["mode"]
        self.fallback: str | None = loaded["fallback"] or None
        self.last: Generation | None = None
        if self.fallback:
            logging.getLogger("edgeproof").warning("edgeproof: %s", self.fallback)

    @classmethod
    def load(cls, path: str | Path, n_ctx: int | None = None, **options: Any) -> Self:
        return cls(path, n_ctx, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def _ask(self, name: str, *arguments: object) -> Json:
        with self._lock:
            if not self._release.alive:
                raise EdgeproofError("the engine has been freed")
            return _call(name, self._handle, *arguments)

    def prompt_ids(self, prompt: str | Messages) -> list[int]:
        """A string is taken raw. A list of {"role", "content"} goes through the chat template."""
        if isinstance(prompt, str):
            text = _utf8(prompt)
            return list(self._ask("raw_prompt", text, ctypes.c_size_t(len(text)))["tokens"])
        roles, contents = ([_utf8(message[key]) for message in prompt] for key in ("role", "content"))
        strings = (_array(ctypes.c_char_p, values) for values in (roles, contents))
        return list(
            self._ask("chat_prompt", *strings, _array(ctypes.c_size_t, list(map(len, contents))), len(roles))[
                "tokens"
            ]
        )

    def stream(self, prompt: str | Messages, max_tokens: int = DEFAULT_MAX_TOKENS) -> Iterator[str]:
        """Pieces of text as they are made. To stop, leave the loop or call `cancel`."""
        with self._lock:
            ids = self.prompt_ids(prompt)
            self._ask("start", _array(ctypes.c_int32, ids), len(ids), max(0, min(max_tokens, _INT_MAX)))
            self._current, self.last = object(), None
            return self._pieces(self._current)

    def _pieces(self, generation: object) -> Iterator[str]:
        while True:
            with self._lock:
                if self._current is not generation:
                    raise EdgeproofError("this stream was ended by a later call on the same engine")
                if "text" not in (reply := self._ask("next")):
                    self.last = Generation(**reply)
                    return
            if reply["text"]:
                yield reply["text"]

    def _run(self, prompt: str | Messages, max_tokens: int, on_text: OnText | None) -> str:
        pieces = []
        with self._lock:
            for piece in self.stream(prompt, max_tokens):
                pieces.append(piece)
                if on_text and on_text(piece) is False:
                    self.cancel()
        return "".join(pieces)

    def generate(
        self,
        system: str | None,
        user: str,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        on_text: OnText | None = None,
    ) -> str:
        """`on_text` gets each piece as it is made, and cancels by returning False."""
        opening = [{"role": "system", "content": system}] if system else []
        return self.chat([*opening, {"role": "user", "content": user}], max_tokens, on_text)

    def chat(
        self, messages: Messages, max_tokens: int = DEFAULT_MAX_TOKENS, on_text: OnText | None = None
    ) -> str:
        return self._run(list(messages), max_tokens, on_text)

    def generate_raw(
        self, prompt: str, max_tokens: int = DEFAULT_MAX_TOKENS, on_text: OnText | None = None
    ) -> str:
        return self._run(prompt, max_tokens, on_text)

    def cancel(self) -> None:
        """From any thread. The running generation returns what it has."""
        with self._lifetime:
            if self._release.alive:
                _library().edgeproof_cancel(self._handle)

    def reset(self) -> None:
        with self._lock:
            self._ask("reset")
            self._current = None

    def free(self) -> None:
        with self._lock, self._lifetime:
            self._release()
