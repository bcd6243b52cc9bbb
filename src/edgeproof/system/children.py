"""Starting child processes that end when this process does, and exchanging lines with them."""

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
# The variables that llama.cpp and its OpenMP runtimes read begin with these.
SETTING_PREFIXES = ("GGML_", "LLAMA_", "OMP_", "GOMP_", "KMP_")
LOG_TAIL_BYTES = 8192
_READ_BYTES = 1 << 20
_libc = ctypes.CDLL(None)


def die_with_parent(signal_number: int = signal.SIGKILL) -> None:
    """Ask Linux to send this process a signal when its parent ends. Use it as a `preexec_fn`."""
    if sys.platform == "linux":
        _libc.prctl(PR_SET_PDEATHSIG, signal_number)


def note_as_parent() -> None:
    """Put our process id in the environment, for `follow_parent` in the jobs that Snakemake starts for us."""
    os.environ[PARENT_VARIABLE] = str(os.getpid())


def has_noted_parent() -> bool:
    return PARENT_VARIABLE in os.environ


def follow_parent() -> None:
    """Make this process end with its parent. Exit at once if the caller of `note_as_parent` is already gone."""
    import psutil

    die_with_parent(signal.SIGTERM)
    parent_pid = os.environ.pop(PARENT_VARIABLE, None)
    if parent_pid and int(parent_pid) not in [ancestor.pid for ancestor in psutil.Process().parents()]:
        sys.exit(128 + signal.SIGTERM)


def _start_watchdog(group: int) -> subprocess.Popen[bytes]:
    """Start a shell that kills the process group when its standard input closes, which happens however we exit.

    `die_with_parent` is not enough: it reaches only our direct child, which may be a script that starts the real
    program.
    """
    script = f"read -r line; kill -s KILL -- -{group}"
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )


class LineProcess:
    """A child process that reads and writes lines.

    All three pipes are non-blocking, so a program that hangs or that writes without end cannot block us.

    Attributes:
        partial_line: The output since the last complete line.
        log_bytes_since_line: How much it has written to standard error since the last complete line.
        ended: Whether it has closed its standard output.
    """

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
                env={"GGML_NO_BACKTRACE": "1", **(os.environ if environment is None else environment)},
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            raise EdgeproofError(
                f"Cannot start '{command[0]}': {error.strerror}. Commands are run without a shell."
            ) from None
        self._watchdog = _start_watchdog(self._process.pid)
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
        """Queue `data` for the program's input. `poll` writes it."""
        if not self._unsent:
            self._selector.register(self._stdin, selectors.EVENT_WRITE)
        self._unsent = memoryview(bytes(self._unsent) + data)

    def poll(self, seconds: float) -> list[bytes]:
        """Wait up to `seconds` for a pipe to be ready, write and read once, and return any completed lines."""
        ready = {key.fd for key, _ in self._selector.select(seconds)}
        if self._stdin in ready:
            self._write()
        if self._stderr in ready:
            self._read_log()
        if self._stdout not in ready:
            return []
        chunk = os.read(self._stdout, _READ_BYTES)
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
            written = os.write(self._stdin, self._unsent)
            self._unsent = self._unsent[written:]
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._selector.unregister(self._stdin)

    def _read_log(self) -> None:
        chunk = os.read(self._stderr, _READ_BYTES)
        if not chunk:
            self._selector.unregister(self._stderr)
        self._log = (self._log + chunk)[-LOG_TAIL_BYTES:]
        self.log_bytes_since_line += len(chunk)

    @property
    def log(self) -> str:
        """The end of what the program wrote to standard error."""
        return self._log.decode(errors="replace").strip()

    def close(self, grace_seconds: float = 2.0) -> str:
        """Close the program's input, wait for it to exit, and then kill its process group. Returns how it ended."""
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
                self._log = (self._log + os.read(self._stderr, _READ_BYTES))[-LOG_TAIL_BYTES:]
            self._selector.close()
            stdout.close()
            stderr.close()
        status = self._process.returncode
        return f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"


def run_to_end(command: Sequence[object], environment: Mapping[str, str] | None = None) -> tuple[int, str]:
    """Run a tool such as CMake, and return its exit status and output. If we exit, its children are killed too."""
    wrapped = ["sh", "-c", 'trap "kill -KILL 0" TERM; "$@" & wait $!', "sh", *map(str, command)]
    with subprocess.Popen(
        wrapped,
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
