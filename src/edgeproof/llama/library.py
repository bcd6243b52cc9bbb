"""libllama through llama-cpp-python, with its log kept for error messages."""

import ctypes
from collections import deque

import llama_cpp

GGML_LOG_LEVEL_ERROR = 4
_errors: deque[str] = deque(maxlen=3)


@llama_cpp.llama_log_callback
def _keep_errors(level: int, text: bytes, _user_data: object) -> None:
    if level == GGML_LOG_LEVEL_ERROR:
        _errors.append(text.decode(errors="replace").strip())


def start() -> None:
    _errors.clear()
    llama_cpp.llama_log_set(_keep_errors, ctypes.c_void_p())
    llama_cpp.llama_backend_init()


def first_error() -> str:
    return _errors[0] if _errors else "no reason given"
