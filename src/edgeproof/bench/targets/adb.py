"""A phone as a target, through adb."""

import re
import shutil
from functools import cached_property
from pathlib import Path

from edgeproof.bench.targets.conditions import ANDROID_SCRIPT
from edgeproof.bench.targets.remote import COMMAND_TIMEOUT_SECONDS, Completed, RemoteTarget, run_client
from edgeproof.bench.targets.target import NotAttached
from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.results.bench import Machine
from edgeproof.system.files import Json, content_key

# By the first word of the state that `adb devices` prints. "no" begins "no permissions".
_STATE_PROBLEMS = {
    "unauthorized": "has not authorised this computer. Unlock the phone and allow USB debugging",
    "offline": "is offline. Reconnect its cable",
    "no": "may not be opened by this user. Add a udev rule for it, or join the plugdev group",
}


def _adb(*arguments: str, timeout: float | None = COMMAND_TIMEOUT_SECONDS) -> Completed:
    if not shutil.which("adb"):
        raise EdgeproofError("adb is not on PATH. Install Android's platform tools.")
    return run_client(["adb", *arguments], timeout)


def attached() -> dict[str, str]:
    """The serial of each device that adb lists, with the first word of its state."""
    done = _adb("devices")
    if done.returncode:
        raise EdgeproofError(f"`adb devices` failed: {done.stderr.strip()}")
    return dict(re.findall(r"^(.+)\t(\w+)", done.stdout, re.M))


def _choose_serial(wanted: str | None, devices: dict[str, str]) -> str:
    if not devices:
        raise NotAttached("adb sees no device. Connect the phone, and switch USB debugging on.")
    if wanted is None and len(devices) > 1:
        raise EdgeproofError(f"adb sees several devices: {', '.join(devices)}. Give the target a `serial`.")
    serial = wanted or next(iter(devices))
    if serial not in devices:
        raise NotAttached(
            f"adb sees no device '{serial}', only: {', '.join(devices)}. Check `serial` and the cable."
        )
    if (state := devices[serial]) != "device":
        problem = _STATE_PROBLEMS.get(state, f"is in the state {state!r}. Restart it")
        raise EdgeproofError(f"The device {serial} {problem}.")
    return serial


class AdbTarget(RemoteTarget):
    conditions_script = ANDROID_SCRIPT

    def __init__(self, settings: schema.TargetSettings) -> None:
        super().__init__(settings)
        self.serial = self.name = _choose_serial(settings.serial, attached())

    @property
    def address(self) -> str:
        return f"adb {self.serial}"

    def shell_command(self, script: str) -> list[str]:
        return ["adb", "-s", self.serial, "shell", "-T", script]

    def _copy(self, file: Path, destination: str) -> None:
        pushed = _adb("-s", self.serial, "push", str(file.resolve()), destination, timeout=None)
        self._output_or_raise(f"push {file.name}", pushed)

    @cached_property
    def _machine(self) -> Machine:
        properties = ("ro.product.model", "ro.soc.model", "ro.board.platform", "ro.build.version.release")
        script = "; ".join(f'echo "$(getprop {name})"' for name in properties)
        model, soc, board, release, cores, processor = self._shell(f"{script}; nproc; uname -m").splitlines()
        facts: Json = {
            "cpu": soc or board or processor,
            "cores": int(cores),
            "memory_gib": round(self._meminfo_kib("MemTotal") / 2**20),
            "system": f"Android {release} {processor}" if release else f"adb {processor}",
        }
        name = f"{model or self.serial} ({facts['cpu']})"
        return Machine(
            id=content_key(self.serial, model, facts["cpu"]), name=name, serial=self.serial, **facts
        )

    def machine(self) -> Machine:
        return self._machine

    def identity(self) -> str:
        # Over Wi-Fi, adb's serial is only an address, so the hardware's own serial is included.
        # So is the system's version, because an update can change drivers and clocks.
        serial_and_version = self._shell("getprop ro.serialno; getprop ro.build.fingerprint")
        return content_key(self.machine().id, serial_and_version)
