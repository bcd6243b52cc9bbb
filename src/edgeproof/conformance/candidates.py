"""The tokenizers under test. Each runs in a child process, so that none can take the run down."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any, Self

from edgeproof.config.values import BUILDERS
from edgeproof.conformance.adapter import Adapter
from edgeproof.conformance.protocol import CHAT, DECODE, FLAGS, PAIR, Answer, Failure, Mode, WorkerSpec
from edgeproof.conformance.reference_tokenizer import ReferenceOptions
from edgeproof.conformance.tasks import TASKS
from edgeproof.conformance.tasks.task import Task
from edgeproof.errors import EdgeproofError, nearest, require_installed
from edgeproof.system.files import Json
from edgeproof.system.text import escape

DEFAULT_TIMEOUT = 10.0
PYTHON, GREEDY, CHATML = "python:", "greedy", "chatml"


def is_built_in(name: str | None) -> bool:
    """A model in a folder called chatml stays within reach."""
    return name == GREEDY or (name == CHATML and not Path(name).exists())


def _read_answer(line: bytes, task: Task[Any]) -> Answer:
    if line.startswith(b"!"):
        return Failure("error", escape(line[1:].decode(errors="replace"), 200))
    if (tidy := task.normalize_answer(line)) is not None:
        return tidy
    return Failure("rubbish", f"printed '{escape(line.decode(errors='replace'), 60)}'")


class Candidate:
    """`metadata` describe it; `tasks` and `flags` say what it can be asked."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name = name
        self.metadata: Json = {}
        self.arguments = [name]  # Those with which `check` opens it.
        self.decode_command: str | None = None
        self.versions: dict[str, str] = {}
        self.tasks: Sequence[str] = ("encode",)
        self.flags: Sequence[str] = ()
        self.deadline: Callable[[], float] | None = None  # Past this time, `ask` returns what it has.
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

    def spellings(self) -> dict[int, str]:
        """Its own vocabulary, where we can read it."""
        return {}

    def shorten_timeouts(self) -> None:
        """Once it is known to hang, wait less long for short inputs."""
        for adapter in self._adapters.values():
            adapter.has_short_timeouts = True

    @property
    def is_late(self) -> bool:
        return self.deadline is not None and monotonic() > self.deadline()

    def require_an_answer(self) -> None:
        """Raise if it has been asked and has only ever failed: that is a mistake in its set-up, not a finding."""
        for adapter in self._adapters.values():
            adapter.require_an_answer()

    def modes(self) -> list[Mode]:
        """Those in which a hunt asks it, unless told to keep to one task."""
        offered = [task for name, task in TASKS.items() if name in self.tasks]
        unasked = [task for task in offered if not task.is_opt_in] or offered[:1]
        return [mode for task in unasked for mode in task.modes(self.flags)]

    def ask(
        self, mode: Mode, requests: Sequence[bytes], give_up: Callable[[], bool] = lambda: False
    ) -> list[Answer]:
        """An answer for each request, or for the first of them if it gives up or is late."""
        task, (command, prefix) = TASKS[mode.task], self._route(mode)
        plain = task.canonical_answer.fullmatch
        if (key := tuple(command)) not in self._adapters:
            self._adapters[key] = Adapter(
                command, self._timeout, lambda line: plain(line) or task.normalize_answer(line) is not None
            )
        lines = [prefix + line for line in requests] if prefix else requests
        answers = self._adapters[key].ask(lines, give_up, (lambda: self.is_late) if self.deadline else None)
        return [
            each if isinstance(each, Failure) or plain(each) else _read_answer(each, task) for each in answers
        ]


class CommandCandidate(Candidate):
    """Any program. `{add_special}` or `{parse_special}` in its command offers that setting."""

    def __init__(
        self, command: str, timeout: float, task: str | None = None, decode_command: str | None = None
    ) -> None:
        super().__init__(command, timeout)
        self._main = split_command(command)
        self.arguments, self.decode_command = ["--command", command], decode_command
        self._by_task = {DECODE.task: split_command(decode_command)} if decode_command else {}
        self.tasks = [task or Mode().task, *self._by_task]
        self._asked: set[str] = set()
        self.flags = [flag for flag in FLAGS if f"{{{flag}}}" in command]

    def _route(self, mode: Mode) -> tuple[Sequence[str], bytes]:
        words = self._by_task.get(mode.task, self._main)
        if words is self._main:
            self._require_one_kind_of_request(mode.task)
        for flag in FLAGS:
            words = [word.replace(f"{{{flag}}}", json.dumps(getattr(mode, flag))) for word in words]
        return words, b""

    def _require_one_kind_of_request(self, task: str) -> None:
        """A program can tell a pair from a text by its columns, but not ids or a conversation from a text."""
        self._asked.add(task)
        if len(self._asked) > 1 and any(TASKS[name].needs_label for name in self._asked):
            raise EdgeproofError(
                f"One command cannot be asked the tasks {' and '.join(sorted(self._asked))}. Keep each in a TSV of its own."
            )


class WorkerCandidate(Candidate):
    """A GGUF, a Python callable or a built-in candidate, served by our own worker."""

    def __init__(self, name: str, subject: WorkerSpec, timeout: float) -> None:
        super().__init__(name, timeout)
        self._command = [sys.executable, "-m", "edgeproof.conformance.worker", json.dumps(subject)]
        adapter = self._adapters[tuple(self._command)] = Adapter(self._command, timeout, lambda _line: True)
        (answer,) = adapter.ask([b"metadata\t"])
        if isinstance(answer, Failure) or answer.startswith(b"!"):
            adapter.close()
            reason = f"{name} {answer.detail}" if isinstance(answer, Failure) else answer[1:].decode()
            raise EdgeproofError(reason)
        adapter.expect_a_first_answer(name)  # That one came from our worker, and not from the candidate.
        self.metadata = json.loads(answer)
        self.tasks, self.flags = self.metadata.pop("tasks"), self.metadata.pop("flags")

    def _route(self, mode: Mode) -> tuple[Sequence[str], bytes]:
        if mode.task not in self.tasks:
            raise EdgeproofError(
                f"{self.name} cannot do the task '{mode.task}'; it can do: {', '.join(self.tasks)}. "
                "Pairs need a pair encoder, and single texts need a plain one."
            )
        return self._command, b"%s %d %d\t" % (mode.task.encode(), mode.add_special, mode.parse_special)


@cache
def compile_prompt_library() -> None:
    from edgeproof.llama.prompts import library_path

    library_path()


class _GgufCandidate(WorkerCandidate):
    def __init__(self, name: str, subject: WorkerSpec, timeout: float) -> None:
        super().__init__(name, subject, timeout)
        self._path = Path(subject.target)

    def spellings(self) -> dict[int, str]:
        from edgeproof.llama.gguf_header import read_metadata

        return dict(enumerate(read_metadata(self._path).get("tokenizer.ggml.tokens", [])))

    def _route(self, mode: Mode) -> tuple[Sequence[str], bytes]:
        if mode.task == CHAT.task:
            compile_prompt_library()  # Here, since the worker would be taken for hung.
        return super()._route(mode)


class _PickledCandidate(WorkerCandidate):
    def __init__(self, function: object, task: str | None, timeout: float) -> None:
        import cloudpickle

        self._file = tempfile.NamedTemporaryFile(suffix=".pickle")  # noqa: SIM115  (lives as long as we do)
        try:
            self._file.write(cloudpickle.dumps(function))
        except Exception as error:  # Each class refuses in its own way.
            raise EdgeproofError(
                f"The candidate cannot be copied to a child process ({error}). Name it as python:MODULE:NAME."
            ) from None
        self._file.flush()
        name = getattr(function, "__name__", repr(function))
        super().__init__(name, WorkerSpec("pickle", self._file.name, task, sys.path), timeout)
        self.arguments = [f"{PYTHON}MODULE:NAME"]


def split_command(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise EdgeproofError(f"Cannot read the command {command!r}: {error}.") from None
    if not words:
        raise EdgeproofError("The command is empty.")
    return words


def open_candidate(
    model: object = None,
    *,
    command: str | None = None,
    decode_command: str | None = None,
    tokenizer: str | Path | None = None,
    pairs: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    task: str | None = None,
    builder: str | None = None,
    model_template: str | Path | None = None,
    reference_options: ReferenceOptions | None = None,
) -> Candidate:
    """`model` is a MODEL, `python:MODULE:NAME`, `greedy`, `chatml`, a function, or an object with `encode`.

    `task` is what a command or a bare function does. Use the result in a `with`."""
    if (model is None) == (command is None):
        raise EdgeproofError("Name the tokenizer under test: either a MODEL or --command.")
    task = PAIR.task if pairs else task
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    is_gguf = name is not None and not is_built_in(name) and not name.startswith(PYTHON)
    if (builder or model_template) and not is_gguf:
        raise EdgeproofError(
            "--builder and --model-template say how a GGUF builds its prompts, and need one."
        )
    if command is not None:
        return CommandCandidate(command, timeout, task, decode_command)
    if decode_command:
        raise EdgeproofError("--decode-command goes with --command; beside a MODEL it would not be run.")
    if name is None:
        return _PickledCandidate(model, task, timeout)
    if is_gguf:
        return _open_gguf(name, task, builder or BUILDERS[0], model_template, timeout)
    if name.startswith(PYTHON):
        return WorkerCandidate(name, WorkerSpec("python", name.removeprefix(PYTHON), task), timeout)
    if tokenizer is None:
        raise EdgeproofError(f"`{name}` reads its vocabulary from the reference tokenizer. Add --tokenizer.")
    built_in = WorkerCandidate(name, WorkerSpec(name, str(tokenizer), task, reference_options or ()), timeout)
    built_in.arguments += ["--tokenizer", str(tokenizer)]
    return built_in


def _open_gguf(
    name: str, task: str | None, builder: str, template: str | Path | None, timeout: float
) -> Candidate:
    from edgeproof.llama import installed
    from edgeproof.models.locate import find_gguf

    require_installed("llama_cpp")
    if builder not in BUILDERS:
        raise EdgeproofError(f"There is no builder '{builder}'. {nearest(builder, BUILDERS)}")
    path = name if Path(name).is_file() else str(find_gguf(name))
    if task == CHAT.task:
        compile_prompt_library()  # Before a hunt's clock starts.
    details = (builder, template and os.fspath(template))
    candidate = _GgufCandidate(name, WorkerSpec("gguf", path, task, details), timeout)
    candidate.arguments += ["--builder", builder] * (builder != BUILDERS[0])
    candidate.arguments += ["--model-template", os.fspath(template)] if template else []
    candidate.versions["llama.cpp"] = installed.build_id().split()[0]
    return candidate
