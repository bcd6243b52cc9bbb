"""What the steps that time a model on a target share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from edgeproof.config import schema
from edgeproof.config.schema import UNKEYED
from edgeproof.errors import EdgeproofError
from edgeproof.pipeline.step import PER_MACHINE, WORK, Input, Spec, Step
from edgeproof.pipeline.steps.native import BuildSpec
from edgeproof.pipeline.steps.weights import weight_names
from edgeproof.results.bench import TimingResult
from edgeproof.results.store import load_intact

if TYPE_CHECKING:
    from edgeproof.bench.deployment import Deployment

JOURNALS = WORK / "journals"
T = TypeVar("T", bound=TimingResult)


class MachineSpec(Spec):
    """What stood at the target when the study was planned."""

    identity: str
    id: Annotated[str, UNKEYED]  # As in its results.
    name: Annotated[str, UNKEYED]
    address: Annotated[str, UNKEYED]


def from_each_machine(kind: type[T], output: Path) -> dict[str, T]:
    """The newest result of the same timing from each machine: their names differ only in the last key."""
    shared_key = output.stem.split("-")[-2]
    paths = output.parent.glob(f"*-{shared_key}-*.json")
    found = sorted((load_intact(kind, path) for path in paths), key=lambda result: result.measured_at)
    return {result.machine.id: result for result in found}


def _with_builds_renamed(value: Any, names: dict[str, str]) -> Any:
    """A build's name is in each cell, and opens each cell's id."""
    if isinstance(value, list):
        return [_with_builds_renamed(item, names) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {key: _with_builds_renamed(item, names) for key, item in value.items()}
    names_cells = value.keys() & {"kv", "ratio", "cell"}  # A cell, a comparison, a notice.
    for key in ("build", "id", "a", "b", "cell") if names_cells else ():
        text = f"{value.get(key)},"
        if old := max((name for name in names if text.startswith(f"{name},")), key=len, default=None):
            renamed[key] = names[old] + value[key].removeprefix(old)
    return renamed


class TimingStep(Step):
    stage = "bench"

    models: dict[str, Input]
    builds: list[BuildSpec]
    target: schema.TargetSettings
    machine: Annotated[MachineSpec | None, PER_MACHINE]  # None where the target could not be reached.
    text: Input | None

    def file_name(self, hint: str) -> str:
        return f"{hint}-{self.key(per_machine=False)}-{self.key()}{self.suffix}"

    @property
    def occupies(self) -> str:
        return self.machine.address if self.machine else "unreachable"

    @contextmanager
    def deployment(self, timeout: float) -> Iterator["Deployment"]:
        from edgeproof.bench.deployment import deploy

        builds = {spec.name: spec.build for spec in self.builds}
        text = self.text.name if self.text else None
        with deploy(self.target, weight_names(self.models), builds, text, timeout) as deployment:
            self._require_planned_machine(deployment)
            yield deployment
            self._require_planned_machine(deployment)

    def _require_planned_machine(self, deployment: "Deployment") -> None:
        if not self.machine or deployment.target.identity() != self.machine.identity:
            name = deployment.target.machine().name
            raise EdgeproofError(f"{name} is not the machine that this run was planned for. Run again.")

    def with_current_names(self, result: T) -> T:
        """Builds and model files may have been renamed since."""
        names = dict(zip(result.builds, (spec.name for spec in self.builds), strict=True))
        if any(old != new for old, new in names.items()):
            builds = {names[old]: build for old, build in result.builds.items()}
            result = type(result).model_validate(
                _with_builds_renamed(result.to_dict(), names) | {"builds": builds}
            )
        models = zip(result.models.items(), self.models.values(), strict=True)
        return result.replace(
            models={name: model.replace(file=now.path.name) for (name, model), now in models}
        )
