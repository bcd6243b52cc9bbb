"""What every kind of target can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from time import monotonic, sleep

from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.llama.native import Build
from edgeproof.results.bench import Conditions, Machine
from edgeproof.system.locks import target_lock
from edgeproof.system.progress import say

LOAD_SAMPLE_SECONDS = 0.1
SHARE_OF_FREE_MEMORY = 0.7


class NotAttached(EdgeproofError):
    """Nothing is there, as opposed to something that cannot be used."""


class Target(ABC):
    default_max_temperature: float | None = None

    def __init__(self, settings: schema.TargetSettings) -> None:
        self.settings = settings

    @classmethod  # noqa: B027  (most settings suit any kind)
    def check_settings(cls, settings: schema.TargetSettings) -> None:
        """Refuse what this kind cannot use, without touching the target."""

    @property
    @abstractmethod
    def address(self) -> str:
        """The same for two entries that reach one machine."""

    def exclusive(self) -> AbstractContextManager[None]:
        """While held, no other edgeproof process works on this target."""
        return target_lock(self.address, timing=True)

    @abstractmethod
    def machine(self) -> Machine: ...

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
    def conditions(self) -> Conditions: ...

    def identity(self) -> str:
        """Changes whenever a timing made here could no longer stand for this target."""
        return self.machine().id

    def command(self, words: Sequence[str]) -> list[str]:
        """The command on this machine that runs `words` on the target."""
        return list(words)

    def require_connection(self) -> None:  # noqa: B027  (this machine is always there)
        """Raise if the target is gone, so that a pulled cable is not recorded as a failed cell."""

    def memory_budget(self) -> int:
        limit = self.settings.memory_mb
        return limit * 2**20 if limit else int(SHARE_OF_FREE_MEMORY * self.free_memory())

    def cool_down(self) -> Conditions:
        """Wait until the target is cool enough, or long enough, and return its conditions."""
        limit = self.settings.max_temperature or self.default_max_temperature
        start = monotonic()
        while True:
            conditions = self.conditions()
            hot = bool(limit and (conditions.temperature_c or 0) > limit)
            waited = monotonic() - start
            if not hot or waited >= self.settings.cool_seconds:
                return conditions.replace(hot=hot, waited_s=waited)
            if waited < 2:
                say(f"At {conditions.temperature_c:.0f} °C; waiting to cool to {limit:g} °C.")
            sleep(2)
