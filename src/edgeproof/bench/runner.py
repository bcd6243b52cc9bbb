"""Starting native/runner on a target and sending it commands. It answers each with one line of JSON."""

import json
import math
from collections.abc import Sequence
from time import monotonic
from typing import Literal, Self

from edgeproof.bench.targets.target import Target
from edgeproof.bench.variables import runner_environment
from edgeproof.system.children import LineProcess
from edgeproof.system.files import Json


class RunnerFailed(Exception):
    """The runner reported an error, crashed or timed out. Its cell fails, and the other cells continue."""

    def __init__(self, reason: str, log: str = "", unavailable: bool = False) -> None:
        super().__init__(reason)
        self.status: Literal["unavailable", "failed"] = "unavailable" if unavailable else "failed"
        self.log = log


class BudgetSpent(Exception):
    """The deadline of the whole job has passed. This is not recorded as a failure of any cell."""


def _parse_reply(line: bytes) -> Json | None:
    """None for a line that is not a reply. Some backends also print to standard output, even on the same line."""
    start = max(line.find(b"{"), 0)
    try:
        reply = json.loads(line[start:])
    except ValueError:
        return None
    return reply if isinstance(reply, dict) else None


class Runner:
    """A running process of native/runner.

    `timeout` limits the wait for each reply, in seconds. `job_deadline` is a time on the monotonic clock.
    `greeting` is the reply that the runner prints unasked, once it has started.
    """

    def __init__(
        self, target: Target, command: Sequence[str], timeout: float, job_deadline: float = math.inf
    ) -> None:
        self._target = target
        self._timeout, self._job_deadline = timeout, job_deadline
        self._process = LineProcess(target.command(command), runner_environment())
        try:
            self.greeting = self._reply()
        except BaseException:
            self._process.close(grace_seconds=0)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._process.close(grace_seconds=0 if error_type else 10)

    def ask(self, command: str) -> Json:
        self._process.send(command.encode() + b"\n")
        return self._reply()

    def _reply(self) -> Json:
        deadline = min(monotonic() + self._timeout, self._job_deadline)
        while not self._process.ended and monotonic() < deadline:
            for line in self._process.poll(deadline - monotonic()):
                if (reply := _parse_reply(line)) is None:
                    continue
                if "error" in reply:
                    self._process.close()
                    raise RunnerFailed(reply["error"], self._process.log, reply.get("unavailable", False))
                return reply
        has_exited = self._process.ended
        exit_description = self._process.close(grace_seconds=2 if has_exited else 0)
        if not has_exited and deadline == self._job_deadline:
            raise BudgetSpent
        self._target.require_connection()
        problem = f"ended with {exit_description}" if has_exited else f"gave no answer in {self._timeout:g} s"
        raise RunnerFailed(f"the runner {problem}", self._process.log)
