"""This machine as a target."""

import os
import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import psutil

from edgeproof.bench.targets.target import LOAD_SAMPLE_SECONDS, Target
from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.llama.native import RUNNER, Build
from edgeproof.results.bench import Conditions, Machine
from edgeproof.system.files import Json, cache_dir, content_key
from edgeproof.system.locks import THIS_MACHINE, locks_folder
from edgeproof.system.machine import usable_cores


def _cpu_name() -> str:
    path = Path("/proc/cpuinfo")
    cpuinfo = path.read_text() if path.exists() else ""
    found = re.search(r"^(?:model name|Hardware|Model)\s*: (.+)", cpuinfo, re.M)
    return found[1] if found else platform.processor() or platform.machine()


def this_machine() -> Machine:
    """The host name is left out, so that identical CI runners count as one machine."""
    facts: Json = {
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
    }
    return Machine(id=content_key(facts), name=f"{facts['cpu']}, {facts['cores']} cores", **facts)


class LocalTarget(Target):
    @classmethod
    def check_settings(cls, settings: schema.TargetSettings) -> None:
        super().check_settings(settings)
        if settings.serial:
            raise EdgeproofError("`serial` needs `kind: adb`.")

    @property
    def address(self) -> str:
        return THIS_MACHINE

    def machine(self) -> Machine:
        return this_machine()

    def install(self, build: Build) -> list[str]:
        runner = str(build.make() / RUNNER)
        if not build.prefix:
            return [runner]
        # `cmake --install` strips the libraries' RPATH, so they could not find each other without this.
        folders = sorted({str(library.parent.absolute()) for library in build.libraries()})
        if inherited := os.environ.get("LD_LIBRARY_PATH"):
            folders.append(inherited)
        return ["env", f"LD_LIBRARY_PATH={os.pathsep.join(folders)}", runner]

    def stage(self, files: Sequence[Path]) -> str:
        return str(files[0].absolute())

    def empty_scratch(self) -> str:
        # Processes with different lock folders do not exclude each other, so they must not share this folder.
        name = content_key(locks_folder())
        shutil.rmtree(cache_dir("scratch", name))
        return str(cache_dir("scratch", name))

    def free_memory(self) -> int:
        return int(psutil.virtual_memory().available)

    def conditions(self) -> Conditions:
        sensors = psutil.sensors_temperatures() if hasattr(psutil, "sensors_temperatures") else {}
        temperatures = [reading.current for chip in sensors.values() for reading in chip]
        return Conditions(
            temperature_c=max(temperatures, default=None),
            battery_percent=None,
            busy_cores=sum(psutil.cpu_percent(LOAD_SAMPLE_SECONDS, percpu=True)) / 100,
        )
