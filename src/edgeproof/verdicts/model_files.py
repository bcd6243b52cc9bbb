"""Whether the model files of one timing are the same model, apart from their weights."""

from edgeproof.config.schema import Quality
from edgeproof.results.bench import BenchResult, ChangedEntry, RecommendResult
from edgeproof.system.text import printable
from edgeproof.wording.metadata import metadata_differences


def _entry_phrase(entry: ChangedEntry) -> str:
    if entry.before is None:
        return f"{entry.at} is new: {entry.after}"
    return f"{entry.at} was {entry.before} and is {'gone' if entry.after is None else f'now {entry.after}'}"


def changed_keys(result: BenchResult) -> dict[str, str] | None:
    """For an upgrade to a new file, a phrase for each key that changed. None if the keys were not recorded."""
    assert result.upgrade
    old, new = result.models.values()
    if old.metadata is None or new.metadata is None:
        return {} if old.sha256 == new.sha256 else None
    phrases = metadata_differences(old.metadata, new.metadata)
    for key, entries in result.upgrade.changed_entries.items():
        if key in phrases and entries:
            phrases[key] += f": {printable('; '.join(map(_entry_phrase, entries)))}"
    return phrases


def _damaged_references(result: BenchResult | RecommendResult) -> list[str]:
    """The reference is scored against nothing. But quantizing never makes a model much better."""
    limits = result.settings.quality if isinstance(result, BenchResult) else result.quality_limits
    factor = max(limits.max_weights_perplexity_ratio, Quality().max_weights_perplexity_ratio)
    return [
        f"the reference {score.against} is damaged, or is another model: {weights} has only {ratio:.2g} times its perplexity"
        for weights, model in result.models.items()
        if (score := model.score) and (ratio := score.perplexity_ratio) is not None
        if ratio < 1 / factor
    ]


def weight_type_faults(result: BenchResult | RecommendResult) -> list[str]:
    """Files that are timed as weight types of one model must differ in nothing but their weights."""
    if isinstance(result, BenchResult) and result.upgrade and result.upgrade.axis == "weights":
        return []
    recorded = [
        (model.file, model.metadata) for model in result.models.values() if model.metadata is not None
    ]
    return _damaged_references(result) + [
        f"{file} is not just another weight type of {first_file}: {phrase}"
        for first_file, first in recorded[:1]
        for file, metadata in recorded[1:]
        for phrase in metadata_differences(first, metadata).values()
    ]
