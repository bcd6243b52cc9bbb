"""Rendering a chat template in a child process. All templates share one, since transformers takes a second to load."""

import atexit
import json
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache

import cloudpickle

from edgeproof.conformance.chat.limits import raise_if_over_a_limit
from edgeproof.conformance.chat.render_worker import Rendering, RenderRequest, Template
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Json

_COMMAND = (sys.executable, "-P", "-c", "from edgeproof.conformance.chat.render_worker import main; main()")


class _RenderProcess:
    """It needs no watching: it ends when its input does, or when it passes a limit."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._numbers: dict[Template, int] = {}  # The templates that the process has been sent.
        self._lock = threading.Lock()  # A hunt asks the reference from a second thread.
        atexit.register(self._close)

    def _close(self) -> None:
        process, self._process, self._numbers = self._process, None, {}
        if process:
            process.kill()
            process.communicate()

    def _ask(self, template: Template, variables: Json) -> Rendering:
        pipe = subprocess.PIPE
        process = self._process or subprocess.Popen(_COMMAND, stdin=pipe, stdout=pipe, start_new_session=True)
        self._process = process
        assert process.stdin and process.stdout
        is_new = template not in self._numbers
        number = self._numbers.setdefault(template, len(self._numbers))
        request = RenderRequest(number, template if is_new else None, variables)
        with suppress(BrokenPipeError):
            # A dialect's filters are local functions, which only the slower cloudpickle can copy.
            process.stdin.write(cloudpickle.dumps(request) if is_new else pickle.dumps(request))
            process.stdin.flush()
        if reply := process.stdout.readline():
            return Rendering(*json.loads(reply))
        status = process.wait()
        raise_if_over_a_limit(-status, "The chat template")
        raise EdgeproofError(f"The process that renders the chat template ended with status {status}.")

    def render(self, template: Template, variables: Json) -> Rendering:
        with self._lock:
            try:
                return self._ask(template, variables)
            except (
                BaseException
            ):  # Also after Ctrl-C, or its reply would be taken for that of the next request.
                self._close()
                raise


@cache
def _process_of(_pid: int) -> _RenderProcess:
    """A forked copy of this process must not share our pipes."""
    return _RenderProcess()


def render(template: Template, variables: Json) -> Rendering:
    """Raises EdgeproofError if the template passes one of its limits."""
    return _process_of(os.getpid()).render(template, variables)
