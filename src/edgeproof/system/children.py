"""Child processes that cannot outlive us, and a way to talk to them line by line."""

import ctypes
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from edgeproof.errors import EdgeproofError

PR_SET_PDEATHSIG = 1
PARENT_VARIABLE = "EDGEPROOF_PARENT"
LOG_TAIL_BYTES = 8192
_libc = ctypes.CDLL(None)


def die_with_parent(signal_number: int = signal.SIGKILL) -> None:
    if sys.platform == "linux":
        _libc.prctl(PR_SET_PDEATHSIG, signal_number)


def note_as_parent() -> None:
    """For `follow_parent`, in the processes that others start on our behalf."""
    os.environ[PARENT_VARIABLE] = str(os.getpid())


def follow_parent() -> None:
    """End with the process that called `note_as_parent`, even if it was killed while we were starting."""
    import psutil

    die_with_parent(signal.SIGTERM)
    noted = os.environ.pop(PARENT_VARIABLE, None)
    if noted and int(noted) not in [ancestor.pid for ancestor in psutil.Process().parents()]:
        sys.exit(128 + signal.SIGTERM)


def _watch_over(group: int) -> subprocess.Popen[bytes]:
    """Kills the process group once our end of its pipe closes, as it does however we end.

    The kernel's signal reaches our own child only, which may be a script around the real program.
    """
    script = f"read -r line; kill -s KILL -- -{group}"
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )


class LineProcess:
    """A program with non-blocking pipes: neither its silence nor its floods can block us."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                bufsize=0,
                # Without this, an abort in ggml attaches a debugger and takes seconds.
                env={"GGML_NO_BACKTRACE": "1", **os.environ, **(environment or {})},
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            raise EdgeproofError(
                f"Cannot start '{command[0]}': {error.strerror}. Commands are run without a shell."
            ) from None
        self._watchdog = _watch_over(self._process.pid)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._pipes = self._process.stdin, self._process.stdout, self._process.stderr
        self._stdin, self._stdout, self._stderr = (pipe.fileno() for pipe in self._pipes)
        self._selector = selectors.DefaultSelector()
        for descriptor in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(descriptor, False)
        self._selector.register(self._stdout, selectors.EVENT_READ)
        self._selector.register(self._stderr, selectors.EVENT_READ)
        self._unsent = memoryview(b"")
        self._log = b""
        self.partial_line = bytearray()
        self.log_bytes_since_line = 0
        self.ended = False

    def send(self, data: bytes) -> None:
        if not self._unsent:
            self._selector.register(self._stdin, selectors.EVENT_WRITE)
        self._unsent = memoryview(bytes(self._unsent) + data)

    def poll(self, seconds: float) -> list[bytes]:
        """Move what can be moved within `seconds`, and return the output lines completed."""
        ready = {key.fd for key, _ in self._selector.select(seconds)}
        if self._stdin in ready:
            self._write()
        if self._stderr in ready:
            self._read_log()
        if self._stdout not in ready:
            return []
        chunk = os.read(self._stdout, 1 << 20)
        self.ended = not chunk
        self.partial_line += chunk
        if b"\n" not in chunk:
            return []
        *lines, rest = bytes(self.partial_line).replace(b"\r\n", b"\n").split(b"\n")
        self.partial_line = bytearray(rest)
        self.log_bytes_since_line = 0
        return lines

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._stdin, self._unsent) :]
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._selector.unregister(self._stdin)

    def _read_log(self) -> None:
        chunk = os.read(self._stderr, 1 << 20)
        if not chunk:
            self._selector.unregister(self._stderr)
        self._log = (self._log + chunk)[-LOG_TAIL_BYTES:]
        self.log_bytes_since_line += len(chunk)

    @property
    def log(self) -> str:
        """The end of what the program wrote to standard error."""
        return self._log.decode(errors="replace").strip()

    def close(self, grace_seconds: float = 2.0) -> str:
        """End the input, then the whole process group if need be. Returns how the program ended."""
        stdin, stdout, stderr = self._pipes
        if not stdin.closed:
            stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._watchdog.kill()
            self._watchdog.communicate()
            self._process.wait()
            with suppress(BlockingIOError):
                self._log = (self._log + os.read(self._stderr, 1 << 20))[-LOG_TAIL_BYTES:]
            self._selector.close()
            stdout.close()
            stderr.close()
        status = self._process.returncode
        return f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"


def run_to_end(command: Sequence[object], environment: Mapping[str, str] | None = None) -> tuple[int, str]:
    """Run a tool that starts others, such as a compiler driver. All of them end if we do."""
    guard = ["sh", "-c", 'trap "kill -KILL 0" TERM; "$@" & wait $!', "sh", *map(str, command)]
    with subprocess.Popen(
        guard,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        start_new_session=True,
        preexec_fn=lambda: die_with_parent(signal.SIGTERM),
    ) as process:
        try:
            output = process.communicate()[0]
        finally:
            process.terminate()
    return process.returncode, output.decode(errors="replace").strip()
