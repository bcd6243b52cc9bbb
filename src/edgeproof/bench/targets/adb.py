"""A phone as a target, through adb."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from edgeproof.bench.targets.target import LOAD_SAMPLE_SECONDS, NotAttached, Target
from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.llama.native import RUNNER, Build
from edgeproof.results.bench import Conditions, Machine
from edgeproof.system.children import die_with_parent
from edgeproof.system.files import MIB, Json, content_key, sha256, tree_key
from edgeproof.system.progress import say

SPARE_BYTES = 256 * MIB  # For saved states.
COMMAND_SECONDS = 600
KEPT = "Finished cells are kept"
_STATE_MENDS = {
    "unauthorized": "has not authorised this computer. Unlock the phone and allow USB debugging",
    "offline": "is offline. Reconnect its cable",
    "no": "may not be opened by this user. Add a udev rule for it, or join the plugdev group",
}
_CONDITIONS = f"""head -n 1 /proc/stat; sleep {LOAD_SAMPLE_SECONDS}; head -n 1 /proc/stat; dumpsys battery
for zone in /sys/class/thermal/thermal_zone*; do
    read kind < $zone/type && read heat < $zone/temp && echo zone $kind $heat
done; true"""


def _adb(*arguments: str, timeout: float | None = COMMAND_SECONDS) -> subprocess.CompletedProcess[str]:
    if not shutil.which("adb"):
        raise EdgeproofError("adb is not on PATH. Install Android's platform tools.")
    try:
        return subprocess.run(
            ["adb", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            preexec_fn=die_with_parent,
        )
    except subprocess.TimeoutExpired:
        raise EdgeproofError(f"adb gave no answer in {timeout} s. Reconnect the phone. {KEPT}.") from None


def attached() -> dict[str, str]:
    """Each serial that adb knows, with its state."""
    done = _adb("devices")
    if done.returncode:
        raise EdgeproofError(f"`adb devices` failed: {done.stderr.strip()}")
    return dict(re.findall(r"^(.+)\t(\w+)", done.stdout, re.M))


def choose(wanted: str | None, devices: dict[str, str]) -> str:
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
        raise EdgeproofError(
            f"The device {serial} {_STATE_MENDS.get(state, f'is in the state {state!r}. Restart it')}."
        )
    return serial


def parse_conditions(text: str) -> Conditions:
    """The temperature is the hottest CPU or NPU zone's, or the battery's where those cannot be read."""
    battery = {
        key: int(value) for key, value in re.findall(r"^ *(level|temperature): (-?\d+)\s*$", text, re.M)
    }
    battery_c = battery["temperature"] / 10 if "temperature" in battery else None
    # Some zones are thresholds or voltages, not readings.
    zones = re.findall(r"^zone ((?:cpu|nsp)\S*) (\d+)", text, re.M | re.I)
    heats = [
        int(value) / 1000 for kind, value in zones if "trip" not in kind and 5_000 < int(value) < 130_000
    ]
    ticks = [list(map(int, line.split()[:8])) for line in re.findall(r"^cpu +([\d ]+)", text, re.M)]
    busy = [sum(counts) - sum(counts[3:5]) for counts in ticks]
    return Conditions(
        temperature_c=max(heats, default=battery_c),
        battery_percent=battery.get("level"),
        battery_c=battery_c,
        busy_cores=(busy[1] - busy[0]) / 100 / LOAD_SAMPLE_SECONDS if len(busy) == 2 else None,
    )


class AdbTarget(Target):
    default_max_temperature = 45.0

    def __init__(self, settings: schema.TargetSettings) -> None:
        super().__init__(settings)
        self.serial = choose(settings.serial, attached())

    @property
    def address(self) -> str:
        return f"adb {self.serial}"

    def require_connection(self) -> None:
        if _adb("-s", self.serial, "shell", "true", timeout=30).returncode:
            raise EdgeproofError(
                f"The device {self.serial} was disconnected. {KEPT}: reconnect it and run again."
            )

    def _checked(self, *arguments: str, timeout: float | None = COMMAND_SECONDS) -> str:
        done = _adb("-s", self.serial, *arguments, timeout=timeout)
        if done.returncode:
            self.require_connection()
            raise EdgeproofError(
                f"On {self.serial}, `{arguments[0]} {arguments[1][:60]}` failed: {(done.stderr or done.stdout).strip()}"
            )
        return done.stdout

    def _shell(self, script: str) -> str:
        return self._checked("shell", script)

    def command(self, words: Sequence[str]) -> list[str]:
        # No terminal: it would echo our commands, and would not pass on the end of input.
        return ["adb", "-s", self.serial, "shell", "-T", "exec " + shlex.join(words)]

    def _kibibytes(self, field: str) -> int:
        return int(self._shell(f"grep {field}: /proc/meminfo").split()[1])

    def free_memory(self) -> int:
        return 1024 * self._kibibytes("MemAvailable")

    @cached_property
    def _machine(self) -> Machine:
        properties = ("ro.product.model", "ro.soc.model", "ro.board.platform", "ro.build.version.release")
        script = "; ".join(f'echo "$(getprop {name})"' for name in properties)
        model, soc, board, release, cores, processor = self._shell(f"{script}; nproc; uname -m").splitlines()
        facts: Json = {
            "cpu": soc or board or processor,
            "cores": int(cores),
            "memory_gib": round(self._kibibytes("MemTotal") / 2**20),
            "system": f"Android {release} {processor}" if release else f"adb {processor}",
        }
        name = f"{model or self.serial} ({facts['cpu']})"
        return Machine(
            id=content_key(self.serial, model, facts["cpu"]), name=name, serial=self.serial, **facts
        )

    def machine(self) -> Machine:
        return self._machine

    def identity(self) -> str:
        # A network serial is only an address, and a system update changes drivers and clocks.
        return content_key(
            self.machine().id, self._shell("getprop ro.serialno; getprop ro.build.fingerprint")
        )

    def conditions(self) -> Conditions:
        return parse_conditions(self._shell(_CONDITIONS))

    def _digests(self, folder: str, files: Sequence[Path]) -> list[str]:
        names = shlex.join(f"{folder}/{file.name}" for file in files)
        script = (
            f'for file in {names}; do if [ -f "$file" ]; then sha256sum < "$file"; else echo absent; fi; done'
        )
        return [line.split()[0] for line in self._shell(script).splitlines()]

    def _push(self, folder: str, files: Sequence[Path]) -> None:
        stale = [
            file
            for file, digest in zip(files, self._digests(folder, files), strict=True)
            if digest != sha256(file)
        ]
        if not stale:
            return
        usage = self._shell(f"mkdir -p {shlex.quote(folder)} && df -Pk {shlex.quote(folder)}")
        free, needed = (
            1024 * int(usage.splitlines()[-1].split()[3]),
            sum(file.stat().st_size for file in stale) + SPARE_BYTES,
        )
        if free < needed:
            raise EdgeproofError(
                f"The device {self.serial} has {free // MIB} MiB free in {self.settings.folder} and needs {needed // MIB} MiB. "
                "Free some space; earlier models in that folder may be deleted."
            )
        for file in stale:
            say(f"Pushing {file.name} to {self.serial}")
            self._checked("push", str(file.resolve()), f"{folder}/{file.name}", timeout=None)
        for file, digest in zip(stale, self._digests(folder, stale), strict=True):
            if digest != sha256(file):
                raise EdgeproofError(
                    f"{file.name} arrived damaged on {self.serial}. Try another cable or port."
                )

    def stage(self, files: Sequence[Path]) -> str:
        folder = f"{self.settings.folder}/files/{tree_key(files)}"
        self._push(folder, files)
        return f"{folder}/{files[0].name}"

    def install(self, build: Build) -> list[str]:
        built, folder = build.make(), f"{self.settings.folder}/builds/{build.identity()}"
        self._push(folder, [built / RUNNER, *built.glob("libedgeproof-rpc.so"), *build.libraries()])
        self._shell(f"chmod 755 {shlex.quote(f'{folder}/{RUNNER}')}")
        # /vendor/lib64 must stay off the library path: it can break the HTP. Older builds need the second variable.
        paths = {"LD_LIBRARY_PATH": folder, "ADSP_LIBRARY_PATH": folder} | self.settings.environment
        return ["env", *(f"{name}={value}" for name, value in paths.items()), f"{folder}/{RUNNER}"]

    def empty_scratch(self) -> str:
        folder = f"{self.settings.folder}/scratch"
        self._shell(f"rm -rf {shlex.quote(folder)} && mkdir -p {shlex.quote(folder)}")
        return folder
