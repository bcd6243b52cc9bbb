"""Where the runner runs. This file has the interface and this machine; adb.py has phones."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from time import monotonic, sleep

import psutil

from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.llama.native import RUNNER, Build
from edgeproof.system.files import Record, cache_dir
from edgeproof.system.locks import target_lock
from edgeproof.system.machine import this_machine
from edgeproof.system.progress import say

LOAD_SAMPLE_SECONDS = 0.1
SHARE_OF_FREE_MEMORY = 0.7


class NotAttached(EdgeproofError):
    """Nothing is there, as opposed to something that cannot be used."""


class Target(ABC):
    default_max_temperature: float | None = None

    def __init__(self, settings: schema.Target) -> None:
        self.settings = settings

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[None]:
        """While held, no other edgeproof process works on this target."""

    @abstractmethod
    def machine(self) -> Record: ...

    @abstractmethod
    def install(self, build: Build) -> list[str]:
        """Put the runner in place, and return the words that start it there."""

    @abstractmethod
    def stage(self, files: Sequence[Path]) -> str:
        """Put the files side by side on the target, and return the first one's path there."""

    @abstractmethod
    def empty_scratch(self) -> str:
        """Empty the folder for saved states, and return its path on the target."""

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def conditions(self) -> Record:
        """`temperature_c`, `battery_percent` and `busy_cores`, each None where unknown."""

    def identity(self) -> str:
        """Changes whenever a timing made here could no longer stand for this target."""
        return str(self.machine()["id"])

    def command(self, words: Sequence[str]) -> list[str]:
        """The command on this machine that runs `words` on the target."""
        return list(words)

    def require_connection(self) -> None:  # noqa: B027  (this machine is always there)
        """Raise if the target is gone, so that a pulled cable is not recorded as a failed cell."""

    def memory_budget(self) -> int:
        limit = self.settings.memory_mb
        return limit * 2**20 if limit else int(SHARE_OF_FREE_MEMORY * self.free_memory())

    def cool_down(self) -> Record:
        """Wait until the target is cool enough, or long enough, and return its conditions."""
        limit = self.settings.max_temperature or self.default_max_temperature
        start = monotonic()
        while True:
            conditions = self.conditions()
            hot = bool(limit and (conditions["temperature_c"] or 0) > limit)
            waited = monotonic() - start
            if not hot or waited >= self.settings.cool_seconds:
                return conditions | {"hot": hot, "waited_s": waited}
            if waited < 2:
                say(f"At {conditions['temperature_c']:.0f} °C; waiting to cool to {limit:g} °C.")
            sleep(2)


class LocalTarget(Target):
    def exclusive(self) -> AbstractContextManager[None]:
        return target_lock("local", timing=True)

    def machine(self) -> Record:
        return this_machine()

    def install(self, build: Build) -> list[str]:
        return [str(build.make() / RUNNER)]

    def stage(self, files: Sequence[Path]) -> str:
        return str(files[0].absolute())

    def empty_scratch(self) -> str:
        shutil.rmtree(cache_dir("scratch"))
        return str(cache_dir("scratch"))

    def free_memory(self) -> int:
        return int(psutil.virtual_memory().available)

    def conditions(self) -> Record:
        sensors: Record = getattr(psutil, "sensors_temperatures", dict)()
        return {
            "temperature_c": max(
                (reading.current for chip in sensors.values() for reading in chip), default=None
            ),
            "battery_percent": None,
            "busy_cores": sum(psutil.cpu_percent(LOAD_SAMPLE_SECONDS, percpu=True)) / 100,
        }
