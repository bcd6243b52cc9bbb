"""metrics.json, for `dvc metrics`. A key names its own cell alone, so it stays when the study's axes change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from edgeproof.config.axes import AXES, Configuration
from edgeproof.results.bench import MeasuredCell
from edgeproof.results.record import SCHEMA_VERSION
from edgeproof.system.files import MIB, Json
from edgeproof.verdicts import placement
from edgeproof.verdicts.claims import Ruling
from edgeproof.verdicts.quality import worst_kl
from edgeproof.verdicts.soundness import advice_status
from edgeproof.verdicts.study import Study, Subject

_ALWAYS_NAMED = ("weights", "kv")


def _configuration_key(configuration: Configuration, all_threads: int) -> str:
    """Beyond the place, the weights and the KV type, it names only what is not at its default."""
    usual = vars(Configuration("", "installed")) | {
        "threads": all_threads,
        "prefill_threads": configuration.threads,
    }
    settings = vars(configuration.resolved())
    where = {"cpu": "cpu", "accel": configuration.device}.get(
        configuration.mode, f"split@{configuration.device}"
    )
    unusual = (
        f"{AXES[name].tag or name}={int(value) if isinstance(value, bool) else value}"
        for name, value in settings.items()
        if name not in ("mode", "device", *_ALWAYS_NAMED) and value != usual[name]
    )
    return "-".join([where, *(settings[name] for name in _ALWAYS_NAMED), *unusual])


def _cell_key(cell: MeasuredCell, all_threads: int) -> str:
    work = cell.work
    prompt, output = f"pp{work.prompt}", f"tg{work.output}"
    name = {"prefill": prompt, "decode": "tg"}.get(work.phase, f"{prompt}+{output}")
    return f"{name}-d{work.depth}-{_configuration_key(cell.configuration, all_threads)}"


def _keyed_cells(subject: Subject) -> Iterator[tuple[str, MeasuredCell]]:
    advice = subject.recommendation
    if advice and advice.winner:
        yield "ship" if advice_status(advice) == "ship" else "unconfirmed", advice.winner
    for result in subject.benchmarks:
        cells = (cell for cell in result.measured if placement.ran_as_asked(cell) and not cell.twin)
        yield from ((_cell_key(cell, subject.all_threads), cell) for cell in cells)


def _by_measure(study: Study) -> Json:
    """Where two benchmarks have the same cell, the first speaks."""
    measures: Json = defaultdict(lambda: defaultdict(dict))
    names = set()
    for subject in study.subjects:
        name = f"{subject.model}@{subject.target}"
        names.add(name := f"{name}-{subject.machine.id[:6]}" if name in names else name)
        for key, cell in _keyed_cells(subject):
            values = {
                "speed": cell.tokens_per_s,
                "latency": cell.latency_s,
                "memory": cell.peak_memory_bytes / MIB,
                "quality": worst_kl(cell),
            }
            for measure, value in values.items():
                if value is not None:
                    measures[measure][name].setdefault(key, value)
    return measures


def metrics(study: Study, rulings: Sequence[Ruling]) -> Json:
    return {
        "schema_version": SCHEMA_VERSION,
        **_by_measure(study),
        "mismatches": {each.name: each.mismatches for each in study.tokenizers if each.check},
        "conformance": {
            t.name: ({"total": t.check.total, "identical": t.check.identical} if t.check else {})
            | {"causes": len(t.causes), "new_causes": len(t.new_causes)}
            for t in study.tokenizers
        },
        "claims": {ruling.claim.text: ruling.verdict for ruling in rulings},
    }
