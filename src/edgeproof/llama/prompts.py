"""Building a chat prompt's ids from a GGUF, through native/bindings/prompt_api.cpp."""

import ctypes
import json
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from edgeproof.errors import EdgeproofError
from edgeproof.llama.native import Build

if TYPE_CHECKING:
    from edgeproof.llama.vocabulary import Vocabulary


def library_path() -> Path:
    return Build().make("edgeproof-prompt") / "libedgeproof-prompt.so"


class PromptBuilder:
    """One of the ways to turn a conversation into ids.

    Args:
        vocabulary: The GGUF's tokenizer.
        builder: "jinja" for llama.cpp's Jinja interpreter, or "engine" for our engine. Any other name selects
            `llama_chat_apply_template`.
        template: A chat template to use instead of the GGUF's own.
        today: The date for templates that print one.
    """

    def __init__(self, vocabulary: "Vocabulary", builder: str, template: str | None, today: datetime) -> None:
        import llama_cpp

        self._model = ctypes.c_void_p(vocabulary.model)
        has_template = template is not None or llama_cpp.llama_model_chat_template(vocabulary.model, None)
        if not has_template and builder != "engine":  # The engine falls back on ChatML.
            raise EdgeproofError("This GGUF holds no chat template. Give one with --model-template.")
        self._settings = (
            builder.encode(),
            template and template.encode(),
            ctypes.c_int64(int(today.timestamp())),
        )
        self._build = ctypes.CDLL(str(library_path())).edgeproof_build_prompt
        self._build.restype = ctypes.c_char_p

    def ids(self, request: bytes) -> list[int]:
        """`request` is a conversation's JSON."""
        reply = json.loads(self._build(self._model, *self._settings, request))
        if "error" in reply:
            raise EdgeproofError(reply["error"])
        return list(reply["tokens"])
