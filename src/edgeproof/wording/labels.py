"""Short names for configurations: only the settings that vary are spelled out."""

from collections.abc import Iterable

from edgeproof.config.axes import AXES, Configuration
from edgeproof.config.work import Work
from edgeproof.results.bench import CellRecord
from edgeproof.results.imported import ImportedCell, ImportedConfiguration, ImportedWork

AnyConfiguration = Configuration | ImportedConfiguration
Labelled = CellRecord | ImportedCell | AnyConfiguration


def place(configuration: AnyConfiguration) -> str:
    device = configuration.device
    return {"cpu": "CPU", "split": f"split on {device}"}.get(configuration.mode, device)


def _configuration_of(item: Labelled) -> AnyConfiguration:
    return item.configuration if isinstance(item, CellRecord | ImportedCell) else item


class Labeller:
    """Labels that tell these cells or configurations apart. The KV type is always named."""

    def __init__(self, items: Iterable[Labelled]) -> None:
        settings = [vars(_configuration_of(item)) for item in items]
        varying = {name for name in AXES if len({each.get(name) for each in settings}) > 1}
        self._shown = {
            name: axis.label for name, axis in AXES.items() if axis.label and name in {"kv", *varying}
        }

    def __call__(self, item: Labelled, without: Iterable[str] = ()) -> str:
        configuration = _configuration_of(item)
        settings = vars(configuration) | dict.fromkeys(without)
        if settings.get("prefill_threads") == configuration.threads:
            settings["prefill_threads"] = None
        parts = (
            label(settings[name]) for name, label in self._shown.items() if settings.get(name) is not None
        )
        is_twin = isinstance(item, CellRecord) and item.twin
        return ", ".join(filter(None, [place(configuration), *parts])) + " (again)" * is_twin

    def contrast(self, this: Labelled, that: Labelled) -> str:
        """`this` in full, and of `that` only what differs."""
        mine = self(this).split(", ")
        theirs = [part for part in self(that).split(", ") if part not in mine]
        return f"{self(this)} vs {', '.join(theirs) or self(that)}"


def work_label(work: Work | ImportedWork) -> str:
    size = {"prefill": f" {work.prompt}", "request": f" {work.prompt}+{work.output}"}.get(work.phase, "")
    return f"{work.phase}{size}, depth {work.depth}"
