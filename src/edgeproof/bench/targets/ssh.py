"""A Linux board as a target, through the system's ssh and the user's own configuration."""

import shlex
import shutil
from functools import cached_property
from pathlib import Path

from edgeproof.bench.targets.remote import Completed, RemoteTarget, run_client
from edgeproof.bench.targets.target import NotAttached
from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.results.bench import Machine
from edgeproof.system.files import content_key

# Never prompt for a password, and give up on a board that stops answering.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=15")
_UNREACHABLE = (
    "Connection refused",
    "timed out",
    "No route to host",
    "Network is unreachable",
    "Could not resolve",
)
_MACHINE_SCRIPT = """echo "$(tr -d '\\0' < /proc/device-tree/model)"
echo "$(sed -n 's/^model name[^:]*: //p' /proc/cpuinfo | head -n 1)"
echo "$(cat /etc/machine-id)"; uname -n; uname -sm; nproc"""


class SshTarget(RemoteTarget):
    @classmethod
    def check_settings(cls, settings: schema.TargetSettings) -> None:
        if not settings.host or settings.serial:
            raise EdgeproofError("`kind: ssh` takes a `host`, as you would give it to ssh, and no `serial`.")

    def __init__(self, settings: schema.TargetSettings) -> None:
        super().__init__(settings)
        self.name = settings.host or ""
        if not shutil.which("ssh"):
            raise EdgeproofError("ssh is not on PATH. Install OpenSSH's client.")
        echoed_home = run_client(self.shell_command('echo "$HOME"'))
        if echoed_home.returncode:
            raise self._connection_error(echoed_home)
        self._home = echoed_home.stdout.splitlines()[-1]

    def _connection_error(self, done: Completed) -> EdgeproofError:
        stderr = " ".join(done.stderr.split())
        if any(phrase in stderr for phrase in _UNREACHABLE):
            return NotAttached(f"{self.name} cannot be reached: {stderr}")
        return EdgeproofError(f"`ssh {self.name} true` must work with no prompt. It said: {stderr}")

    @property
    def address(self) -> str:
        return f"ssh {self.machine().id}"

    @property
    def folder(self) -> str:
        is_set_by_user = self.settings.folder != schema.ANDROID_FOLDER
        return self.settings.folder if is_set_by_user else f"{self._home}/.cache/edgeproof-target"

    def shell_command(self, script: str) -> list[str]:
        # Our scripts need sh, and the login shell may be fish or csh.
        return ["ssh", *_OPTIONS, "--", self.name, shlex.join(["exec", "sh", "-c", script])]

    def _copy(self, file: Path, destination: str) -> None:
        script = f"cat > {shlex.quote(destination)}"
        with file.open("rb") as stream:
            self._output_or_raise(script, run_client(self.shell_command(script), timeout=None, stdin=stream))

    @cached_property
    def _machine(self) -> Machine:
        board, processor, machine_id, host_name, system, cores = self._shell(_MACHINE_SCRIPT).splitlines()[
            -6:
        ]
        cpu = board or processor or system
        return Machine(
            id=content_key(machine_id, host_name, cpu),
            name=f"{host_name} ({cpu})",
            cpu=cpu,
            cores=int(cores),
            memory_gib=round(self._meminfo_kib("MemTotal") / 2**20),
            system=system,
        )

    def machine(self) -> Machine:
        return self._machine

    def identity(self) -> str:
        return content_key(self.machine().id, self._shell("uname -r"))
