"""The tokenizers under test. Each runs in a child process, so that none can take the run down."""

import json
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Self

from edgeproof.conformance.adapter import Adapter
from edgeproof.conformance.protocol import DECODE, PAIR, PLAIN_ANSWER, Answer, Failure, Mode, tidy_ids
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Record
from edgeproof.system.text import escape

DEFAULT_TIMEOUT = 10.0
PYTHON, GREEDY = "python:", "greedy"
FLAGS = ("add_special", "parse_special")


def _read_answer(line: bytes, task: str) -> Answer:
    if line.startswith(b"!"):
        return Failure("error", escape(line[1:].decode(errors="replace"), 200))
    columns = [tidy_ids(column) for column in line.split(b"\t")]
    if task != "decode" and len(columns) in ((2, 3) if task == "pair" else (1,)) and None not in columns:
        return b"\t".join(column or b"" for column in columns)
    return Failure("rubbish", f"printed '{escape(line.decode(errors='replace'), 60)}'")


class Candidate:
    """`facts` describe it; `tasks` and `flags` say what it can be asked."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name = name
        self.facts: Record = {}
        self.tasks: Sequence[str] = ("encode",)
        self.flags: Sequence[str] = ()
        self._timeout = timeout
        self._adapters: dict[tuple[str, ...], Adapter] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for adapter in self._adapters.values():
            adapter.close(0 if error_type else 2)

    def _route(self, mode: Mode) -> tuple[Sequence[str], bytes]:
        """The command that serves `mode`, and what goes before each of its requests."""
        raise NotImplementedError

    @property
    def restarts(self) -> int:
        return sum(adapter.restarts for adapter in self._adapters.values())

    def hurry(self) -> None:
        """Once it is known to hang, wait less long for short inputs."""
        for adapter in self._adapters.values():
            adapter.hurried = True

    def modes(self) -> list[Mode]:
        settings = product(*((True, False) if flag in self.flags else (True,) for flag in FLAGS))
        encode = [Mode("encode", *flags) for flags in settings]
        return [mode for mode in (*encode, PAIR, DECODE) if mode.task in self.tasks]

    def ask(
        self, mode: Mode, requests: Sequence[bytes], give_up: Callable[[], bool] = lambda: False
    ) -> list[Answer]:
        command, prefix = self._route(mode)
        if (key := tuple(command)) not in self._adapters:
            self._adapters[key] = Adapter(command, self._timeout, self._answer_test(mode))
        answers = self._adapters[key].ask(
            [prefix + line for line in requests] if prefix else requests, give_up
        )
        plain = PLAIN_ANSWER[mode.task].fullmatch
        return [a if isinstance(a, Failure) or plain(a) else _read_answer(a, mode.task) for a in answers]

    def _answer_test(self, mode: Mode) -> Callable[[bytes], object]:
        plain = PLAIN_ANSWER[mode.task].fullmatch
        return lambda line: plain(line) or isinstance(_read_answer(line, mode.task), bytes)


class CommandCandidate(Candidate):
    """Any program. `{add_special}` or `{parse_special}` in its command offers that setting."""

    def __init__(self, command: str, decode_command: str | None, pairs: bool, timeout: float) -> None:
        super().__init__(command, timeout)
        self._encode = split_command(command)
        self._decode = split_command(decode_command) if decode_command else []
        self.tasks = ["pair" if pairs else "encode"] + (["decode"] if decode_command else [])
        self.flags = [flag for flag in FLAGS if f"{{{flag}}}" in command]

    def _route(self, mode: Mode) -> tuple[Sequence[str], bytes]:
        words = self._decode if mode.task == "decode" else self._encode
        for flag in FLAGS:
            words = [word.replace(f"{{{flag}}}", json.dumps(getattr(mode, flag))) for word in words]
        return words, b""


class WorkerCandidate(Candidate):
    """A GGUF, a Python callable or `greedy`, served by our own worker."""

    def __init__(self, name: str, arguments: Sequence[str], timeout: float) -> None:
        super().__init__(name, timeout)
        self._command = [sys.executable, "-m", "edgeproof.conformance.worker", *arguments]
        adapter = self._adapters[tuple(self._command)] = Adapter(self._command, timeout, lambda _line: True)
        (answer,) = adapter.ask([b"facts\t"])
        if isinstance(answer, Failure) or answer.startswith(b"!"):
            adapter.close()
            reason = f"{name} {answer.detail}" if isinstance(answer, Failure) else answer[1:].decode()
            raise EdgeproofError(reason)
        self.facts = json.loads(answer)
        self.tasks, self.flags = self.facts.pop("tasks"), self.facts.pop("flags")

    def _route(self, mode: Mode) -> tuple[Sequence[str], bytes]:
        if mode.task not in self.tasks:
            raise EdgeproofError(
                f"{self.name} cannot do the task '{mode.task}'; it can do: {', '.join(self.tasks)}. "
                "Pairs need a pair encoder, and single texts need a plain one."
            )
        return self._command, b"%s %d %d\t" % (mode.task.encode(), mode.add_special, mode.parse_special)


class _PickledCandidate(WorkerCandidate):
    def __init__(self, function: Callable[..., Any], timeout: float) -> None:
        import cloudpickle

        self._file = tempfile.NamedTemporaryFile(suffix=".pickle")  # noqa: SIM115  (lives as long as we do)
        self._file.write(cloudpickle.dumps(function))
        self._file.flush()
        name = getattr(function, "__name__", repr(function))
        super().__init__(name, ["pickle", self._file.name, *sys.path], timeout)


def split_command(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise EdgeproofError(f"Cannot read the command {command!r}: {error}.") from None
    if not words:
        raise EdgeproofError("The command is empty.")
    return words


def open_candidate(
    model: str | Path | Callable[..., Any] | None = None,
    *,
    command: str | None = None,
    decode_command: str | None = None,
    tokenizer: str | None = None,
    pairs: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Candidate:
    """`model` is a MODEL, `python:MODULE:NAME`, `greedy` or a callable. Use the result in a `with`."""
    if (model is None) == (command is None):
        raise EdgeproofError("Name the tokenizer under test: either a MODEL or --command.")
    if command is not None:
        return CommandCandidate(command, decode_command, pairs, timeout)
    if decode_command:
        raise EdgeproofError("--decode-command goes with --command; beside a MODEL it would not be run.")
    if callable(model):
        return _PickledCandidate(model, timeout)
    name = str(model)
    if name.startswith(PYTHON):
        return WorkerCandidate(name, ["python", name.removeprefix(PYTHON)], timeout)
    if name == GREEDY:
        if tokenizer is None:
            raise EdgeproofError("`greedy` reads its vocabulary from a tokenizer.json. Add --tokenizer.")
        return WorkerCandidate(name, ["greedy", tokenizer], timeout)
    from edgeproof.models.locate import find_gguf

    return WorkerCandidate(name, ["gguf", name if Path(name).is_file() else str(find_gguf(name))], timeout)
