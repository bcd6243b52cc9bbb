"""The child process that serves a GGUF, a Python callable or `greedy`: `TASK ADD PARSE tab INPUT`."""

import importlib
import inspect
import json
import os
import runpy
import sys
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from edgeproof.conformance.protocol import case_of, column_ids, ids_column, pair_answer
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Record

Handler = Callable[[bytes], bytes]


class Service(Protocol):
    facts: Record

    def handler(self, task: str, add_special: bool, parse_special: bool) -> Handler: ...


class GgufService:
    def __init__(self, path: str) -> None:
        from edgeproof.llama.vocabulary import Vocabulary

        self._vocabulary = Vocabulary(Path(path))
        self.facts: Record = {
            "pre_tokenizer": self._vocabulary.pre_tokenizer,
            "vocab_size": self._vocabulary.size,
            "tasks": ["encode", "decode"],
            "flags": ["add_special", "parse_special"],
        }

    def handler(self, task: str, add_special: bool, parse_special: bool) -> Handler:
        if task == "decode":
            return lambda line: b2a_base64(self._vocabulary.decode(column_ids(line)), newline=False)
        encode = self._vocabulary.encode
        return lambda line: ids_column(encode(a2b_base64(line), add_special, parse_special))


class PythonService:
    """A function of a text or of (query, document, max_len), or an object with encode, encode_pair, decode."""

    def __init__(self, subject: Any) -> None:
        methods = {"encode": "encode", "pair": "encode_pair", "decode": "decode"}
        self._functions = {
            task: getattr(subject, name) for task, name in methods.items() if hasattr(subject, name)
        }
        if not self._functions:
            if not callable(subject):
                raise EdgeproofError(f"{subject!r} is not callable and has no `encode` method.")
            self._functions = {"pair" if "max_len" in _parameters(subject) else "encode": subject}
        offered = _parameters(self._functions.get("encode"))
        self._flags = [flag for flag in ("add_special", "parse_special") if flag in offered]
        self.facts: Record = {"tasks": list(self._functions), "flags": self._flags}

    def handler(self, task: str, add_special: bool, parse_special: bool) -> Handler:
        function = self._functions[task]
        if task == "decode":
            return lambda line: b2a_base64(function(column_ids(line)).encode(), newline=False)
        if task == "pair":
            return lambda line: _pair_columns(function(*case_of(line)))
        settings = {"add_special": add_special, "parse_special": parse_special}
        keywords = {flag: settings[flag] for flag in self._flags}
        return lambda line: _id_column(function(case_of(line), **keywords))


def _parameters(function: Any) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return []


def _id_column(result: Any) -> bytes:
    return ids_column(map(int, getattr(result, "ids", result)))


def _pair_columns(result: Any) -> bytes:
    if isinstance(result, Mapping):
        result = result["input_ids"], result["attention_mask"], result.get("token_type_ids")
    elif hasattr(result, "type_ids"):
        result = result.ids, result.attention_mask, result.type_ids
    return pair_answer(*(map(int, column) for column in result[:3] if column is not None))


def _import(target: str) -> Any:
    module, _, name = target.rpartition(":")
    if not module:
        raise EdgeproofError(f"'python:{target}' should look like python:MODULE:NAME or python:FILE.py:NAME.")
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).parent))
        return runpy.run_path(module)[name]
    return getattr(importlib.import_module(module), name)


def _open(kind: str, target: str, *search_path: str) -> Service:
    if kind == "gguf":
        return GgufService(target)
    if kind == "greedy":
        from edgeproof.conformance.greedy import Greedy

        return PythonService(Greedy(target))
    if kind == "pickle":
        import pickle

        sys.path[:0] = search_path
        return PythonService(pickle.loads(Path(target).read_bytes()))
    return PythonService(_import(target))


def _error_line(error: BaseException, context: str = "") -> bytes:
    message = str(error) if isinstance(error, EdgeproofError) else f"{context}{type(error).__name__}: {error}"
    return b"!" + " ".join(message.split()).encode(errors="replace")


def main() -> None:
    # What the code under test prints must not be taken for an answer.
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        service = _open(*sys.argv[1:])
        facts = json.dumps(service.facts).encode()
    except Exception as error:
        facts = _error_line(error, f"Cannot load {sys.argv[2]}: ")
    handlers: dict[bytes, Handler] = {b"facts": lambda _line: facts}
    for line in sys.stdin.buffer:
        mode, _, request = line[:-1].partition(b"\t")
        try:
            if mode not in handlers:
                task, add_special, parse_special = mode.decode().split()
                handlers[mode] = service.handler(task, add_special == "1", parse_special == "1")
            answer = handlers[mode](request)
        except Exception as error:
            answer = _error_line(error)
        output.write(answer + b"\n")
        output.flush()


if __name__ == "__main__":
    main()
