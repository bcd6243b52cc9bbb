"""What every kind of step is: a typed spec, from which its key and its inputs are derived, and a way to run."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, cast

from pydantic import BaseModel, ConfigDict

from edgeproof.config.schema import UNKEYED
from edgeproof.errors import EdgeproofError
from edgeproof.pipeline.code import code_key
from edgeproof.results.record import Result
from edgeproof.system.files import content_key, tree_key

WORK = Path("data/work")
# Marks a field that differs from machine to machine. Results that differ only in these meet in one report.
PER_MACHINE = "per machine"


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Input(Spec):
    """Something that a step reads. Only `key` enters the step's key, so its name and place do not matter."""

    name: str  # What the step opens: a path, a hub id or a command.
    key: str
    is_made: bool = False  # It is another job's output.
    files: list[str] = []  # The user's files behind it, and their key when the study was planned.
    files_key: str = ""

    @classmethod
    def local(cls, name: str, files: Iterable[Path] | None = None, key: str | None = None) -> "Input":
        paths = [Path(name).expanduser()] if files is None else list(files)
        for path in paths:
            if not path.exists():
                raise EdgeproofError(f"{path}: no such file.")
        files_key = tree_key(paths)
        return cls(name=name, key=key or files_key, files=list(map(str, paths)), files_key=files_key)

    @property
    def path(self) -> Path:
        return Path(self.name).expanduser()


def _keyed(value: Any, per_machine: bool) -> object:
    if isinstance(value, Input):
        return value.key
    if isinstance(value, BaseModel):
        left_out = {UNKEYED} if per_machine else {UNKEYED, PER_MACHINE}
        return {
            name: _keyed(getattr(value, name), per_machine)
            for name, field in type(value).model_fields.items()
            if not any(mark in field.metadata for mark in left_out)
        }
    if isinstance(value, dict):  # In order: the first value listed is the one that others are compared with.
        return [(name, _keyed(item, per_machine)) for name, item in value.items()]
    return [_keyed(item, per_machine) for item in value] if isinstance(value, list) else value


def inputs_in(value: object) -> Iterator[Input]:
    if isinstance(value, Input):
        yield value
    elif isinstance(value, BaseModel | dict):
        yield from inputs_in(list(dict(value).values()))
    elif isinstance(value, list):
        for item in value:
            yield from inputs_in(item)


class Step(Spec):
    rule: ClassVar[str]
    result: ClassVar[type[Result] | None] = None  # None for a step that writes a file of another kind.
    folder: ClassVar[str]
    stage: ClassVar[str | None]  # The DVC stage that owns the folder.
    suffix: ClassVar[str] = ".json"

    def key(self, per_machine: bool = True) -> str:
        """Covers every field that is not marked UNKEYED, and the code that this step's module can reach."""
        return content_key(self.rule, _keyed(self, per_machine), code_key(type(self).__module__))

    def file_name(self, hint: str) -> str:
        return f"{hint}-{self.key()}{self.suffix}"

    def inputs(self) -> list[Input]:
        return list(inputs_in(self))

    @abstractmethod
    def run(self, output: Path) -> Result | None:
        """Returns a result to be stored at `output`, or writes a file there itself."""

    def review(self, result: Any) -> Result | None:
        """A stored result under this spec's UNKEYED fields; None if they call for running again."""
        return cast(Result, result)

    @property
    def is_volatile(self) -> bool:
        """Its key cannot cover all that it reads, so its output is never known to be current."""
        return False

    @property
    def occupies(self) -> str | None:
        """The target that it needs to itself, if any."""
        return None
