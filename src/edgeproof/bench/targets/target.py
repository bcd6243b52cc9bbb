"""The interface that every kind of target implements, and waiting for a target to cool down."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from time import monotonic, sleep, time

from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.llama.native import Build
from edgeproof.results.bench import Conditions, Machine
from edgeproof.system.files import cache_dir, content_key, read_json, write_json
from edgeproof.system.locks import target_lock
from edgeproof.system.progress import tell

LOAD_SAMPLE_SECONDS = 0.1  # How long the CPU load is sampled for.
IDLE_READING_VALID_SECONDS = 3600
SHARE_OF_FREE_MEMORY = 0.7  # What runners may use, unless `memory_mb` is set.


class NotAttached(EdgeproofError):
    """The target is unplugged or unreachable. One that is present but unusable raises a plain EdgeproofError."""


class Target(ABC):
    """A machine that the runner can run on."""

    # Whether to wait for it to cool between timings. If False, we wait only where `max_temperature` is set.
    heats_up = False

    def __init__(self, settings: schema.TargetSettings) -> None:
        self.settings = settings
        self._idle_c: float | None = None
        self._waited = 0.0

    @classmethod
    def check_settings(cls, settings: schema.TargetSettings) -> None:
        """Raise if a setting does not apply to this kind of target. It must not contact the target."""
        if settings.host:
            raise EdgeproofError("`host` needs `kind: ssh`.")

    @property
    @abstractmethod
    def address(self) -> str:
        """Names the target's lock. Two entries of `targets` that reach the same machine have the same address."""

    def exclusive(self) -> AbstractContextManager[None]:
        """A lock that keeps every other edgeproof process off this target."""
        return target_lock(self.address, timing=True)

    @abstractmethod
    def machine(self) -> Machine:
        """The target's hardware and system, as results record them."""

    @abstractmethod
    def install(self, build: Build) -> list[str]:
        """Build the runner, put it on the target, and return the command that starts it there."""

    @abstractmethod
    def stage(self, files: Sequence[Path]) -> str:
        """Put the files in one folder on the target, and return the first one's path there."""

    @abstractmethod
    def empty_scratch(self) -> str:
        """Empty the folder for saved states, and return its path on the target."""

    @abstractmethod
    def free_memory(self) -> int:
        """The memory that is available now, in bytes."""

    @abstractmethod
    def conditions(self) -> Conditions:
        """The temperature, power state and CPU load now."""

    def identity(self) -> str:
        """A key that changes whenever earlier timings stop being valid for this target."""
        return self.machine().id

    def command(self, words: Sequence[str]) -> list[str]:
        """The command on this machine that runs `words` on the target."""
        return list(words)

    def require_connection(self) -> None:  # noqa: B027  (this machine is always there)
        """Raise if the target is disconnected, so that this is not recorded as a cell's failure."""

    def memory_budget(self) -> int:
        """The bytes that all runners together may use."""
        limit = self.settings.memory_mb
        return limit * 2**20 if limit else int(SHARE_OF_FREE_MEMORY * self.free_memory())

    def note_idle_temperature(self) -> None:
        """Record the temperature that `cool_down` measures warming from. Call it before any work.

        The target may still be warm from an earlier benchmark, so a lower reading from the last hour is preferred.
        """
        now = self.conditions().temperature_c if self.heats_up else None
        if now is None:
            return
        cache_file = cache_dir("idle") / content_key(self.address, self.identity())
        is_recent = cache_file.exists() and time() - cache_file.stat().st_mtime < IDLE_READING_VALID_SECONDS
        self._idle_c = min(now, read_json(cache_file)) if is_recent else now
        if self._idle_c == now:
            write_json(cache_file, now)

    def _temperature_limit(self) -> float | None:
        if self.settings.max_temperature is not None:
            return self.settings.max_temperature
        return None if self._idle_c is None else self._idle_c + self.settings.max_warming

    def cool_down(self, most_seconds: float = math.inf) -> Conditions:
        """Wait until the target is cool enough or the allowed time is up, and return its conditions."""
        limit = self._temperature_limit()
        left_of_total = self.settings.cool_total_seconds - self._waited
        allowed = min(most_seconds, self.settings.cool_seconds, left_of_total)
        start = monotonic()
        while True:
            conditions = self.conditions()
            celsius = conditions.temperature_c
            hot = limit is not None and celsius is not None and celsius > limit
            waited = monotonic() - start
            if not hot or waited >= allowed:
                self._waited += waited
                return conditions.replace(hot=hot, waited_s=waited, idle_c=self._idle_c)
            if waited < 2:
                tell(f"At {celsius:.0f} °C; waiting to cool to {limit:g} °C.")
            sleep(2)
