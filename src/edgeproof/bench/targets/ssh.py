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

# Nobody is there to type a password, and a board that has lost power must not hold the study for ever.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=15")
_UNREACHABLE = (
    "Connection refused",
    "timed out",
    "No route to host",
    "Network is unreachable",
    "Could not resolve",
)
_FACTS = """echo "$(tr -d '\\0' < /proc/device-tree/model)"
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
        greeting = run_client(self.shell_command('echo "$HOME"'))
        if greeting.returncode:
            raise self._refusal(greeting)
        self._home = greeting.stdout.splitlines()[-1]

    def _refusal(self, done: Completed) -> EdgeproofError:
        said = " ".join(done.stderr.split())
        if any(phrase in said for phrase in _UNREACHABLE):
            return NotAttached(f"{self.name} cannot be reached: {said}")
        return EdgeproofError(f"`ssh {self.name} true` must work with no prompt. It said: {said}")

    @property
    def address(self) -> str:
        return f"ssh {self.machine().id}"

    @property
    def folder(self) -> str:
        is_own_choice = self.settings.folder != schema.ANDROID_FOLDER
        return self.settings.folder if is_own_choice else f"{self._home}/.cache/edgeproof-target"

    def shell_command(self, script: str) -> list[str]:
        # The login shell may be fish or csh.
        return ["ssh", *_OPTIONS, "--", self.name, shlex.join(["exec", "sh", "-c", script])]

    def _copy(self, file: Path, destination: str) -> None:
        script = f"cat > {shlex.quote(destination)}"
        with file.open("rb") as stream:
            self._checked(script, run_client(self.shell_command(script), timeout=None, stdin=stream))

    @cached_property
    def _machine(self) -> Machine:
        board, processor, machine_id, host_name, system, cores = self._shell(_FACTS).splitlines()[-6:]
        cpu = board or processor or system
        return Machine(
            id=content_key(machine_id, host_name, cpu),
            name=f"{host_name} ({cpu})",
            cpu=cpu,
            cores=int(cores),
            memory_gib=round(self._kibibytes("MemTotal") / 2**20),
            system=system,
        )

    def machine(self) -> Machine:
        return self._machine

    def identity(self) -> str:
        return content_key(self.machine().id, self._shell("uname -r"))
