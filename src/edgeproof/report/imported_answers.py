"""What the ratios within an imported file show, in sentences.

Each rate is from a single run. So the spread of some ratios is a range, which is written out in words: on the rest of
the page, brackets hold an interval. And a decision goes no further than what is worth trying.
"""

from collections import Counter, defaultdict
from statistics import median
from typing import NamedTuple

from edgeproof.report.figures import MIN_DIFFERENCE
from edgeproof.results.evidence import PlacementVerdict
from edgeproof.results.imported import ImportedCell, ImportedComparison
from edgeproof.verdicts.placement import ran_as_asked
from edgeproof.wording import plural
from edgeproof.wording.imported import offload_sentence, proven_percent

_SINGLE_RUNS = "These are single runs, so time your own model repeatedly before you choose."


class ImportedPair(NamedTuple):
    """Two cells of one file. The comparison's ratio is the speed of `changed` divided by that of `base`."""

    comparison: ImportedComparison
    base: ImportedCell
    changed: ImportedCell

    @property
    def is_gain(self) -> bool:
        return self.comparison.ratio >= 1 + MIN_DIFFERENCE

    @property
    def is_loss(self) -> bool:
        return self.comparison.ratio <= 1 - MIN_DIFFERENCE

    @property
    def used_the_device(self) -> bool:
        """`partial` counts: its share is a lower bound, and the device may have done nearly all of the work."""
        return self.changed.placement.verdict in ("partial", "accelerated")


def _by_phase(pairs: list[ImportedPair]) -> dict[str, list[ImportedPair]]:
    by_phase = defaultdict(list)
    for pair in pairs:
        by_phase[pair.comparison.work.phase].append(pair)
    return by_phase


def _speeds(pairs: list[ImportedPair]) -> str:
    """Such as "prefill ran at 1.48×; decode ran at 0.70× to 0.95× in 4 comparisons, with a median of 0.90×"."""
    parts = []
    for phase, group in _by_phase(pairs).items():
        ratios = sorted(pair.comparison.ratio for pair in group)
        rest = f" to {ratios[-1]:.2f}× in {len(ratios):,} comparisons, with a median of {median(ratios):.2f}×"
        parts.append(f"{phase} ran at {ratios[0]:.2f}×{rest if len(ratios) > 1 else ''}")
    return "; ".join(parts)


def _decision(name: str, pairs: list[ImportedPair]) -> str:
    parts = []
    for phase, group in _by_phase(pairs).items():
        gains = sum(pair.is_gain for pair in group)
        if gains == len(group):
            parts.append(f"is worth trying for {phase}")
        elif gains:
            parts.append(
                f"is worth trying for {phase} where it won, in {gains:,} of {len(group):,} comparisons"
            )
        else:
            parts.append(f"shows no clear gain in {phase}")
    return f"{name} {', and '.join(parts)}. {_SINGLE_RUNS}"


def pair_decision(pair: ImportedPair) -> str:
    """For a row of a table."""
    if pair.comparison.kind == "mode" and not ran_as_asked(pair.base):
        return "cannot tell: the baseline may have used a GPU"
    if pair.comparison.kind == "mode" and not pair.used_the_device:
        is_unknown = pair.changed.placement.verdict == "unknown"
        return "cannot tell where it ran" if is_unknown else "cannot tell: it barely used the device"
    return "worth trying" if pair.is_gain else "no gain" if pair.is_loss else "too close to tell"


def kv_answer(base: str | None, changed: str | None, pairs: list[ImportedPair]) -> str:
    return (
        f"With {changed} KV against {base}, {_speeds(pairs)}. For speed, {_decision(f'{changed} KV', pairs)}"
    )


def _runs_on_device(pairs: list[ImportedPair]) -> list[ImportedCell]:
    """A run has a cell for each phase, and is listed once."""
    return list({pair.changed.source.index: pair.changed for pair in pairs}.values())


def _use_of_device(device: str, runs: list[ImportedCell]) -> str:
    counts = Counter(run.placement.verdict for run in runs)
    partial = [run for run in runs if run.placement.verdict == "partial"]
    partial.sort(key=lambda run: run.placement.weights_share or 0)
    bounds = " to ".join(dict.fromkeys(map(proven_percent, partial[:1] + partial[-1:])))
    phrases: dict[PlacementVerdict, str] = {
        "accelerated": "had at least half of the weights on it",
        "partial": f"had at least {bounds}" + ("" if counts["accelerated"] else " of the weights on it"),
    }
    used = ", and ".join(
        f"{counts[verdict]:,} {phrase}" for verdict, phrase in phrases.items() if counts[verdict]
    )
    reasons: dict[PlacementVerdict, str] = {
        "cpu": "with under 5% on it",
        "unknown": "whose placement is unknown",
    }
    others = " and ".join(
        f"{counts[verdict]:,} {reason}" for verdict, reason in reasons.items() if counts[verdict]
    )
    left_out = f" That leaves out {others}." if others else ""
    return f"Of {plural(len(runs), 'run')} on {device} with a CPU run to match, {used}.{left_out}"


def _answer_against_cpu(device: str, pairs: list[ImportedPair]) -> tuple[str, str]:
    """What was found, and the decision."""
    if used := [pair for pair in pairs if pair.used_the_device]:
        return (
            f"{_use_of_device(device, _runs_on_device(pairs))} Against the CPU, {_speeds(used)}.",
            _decision(device, used),
        )
    asked = f"In {plural(len(_runs_on_device(pairs)), 'run')} that asked for {device}, against the CPU, {_speeds(pairs)}."
    if any(pair.changed.placement.verdict == "unknown" for pair in pairs):
        advice = "To decide, run llama-bench with -v, and import its log along with its table."
        return (
            asked,
            f"The file does not show that the device did the work, so there is no result for {device}. {advice}",
        )
    return (
        asked,
        f"Under 5% of the weights were on it, so there is no result for {device}. Try another weight type.",
    )


def device_answer(device: str, pairs: list[ImportedPair]) -> str:
    """`pairs` each hold a run that asked for the CPU, and one that asked for the device."""
    doubt = offload_sentence({pair.base.id: pair.base for pair in pairs}.values())
    if against_cpu := [pair for pair in pairs if ran_as_asked(pair.base)]:
        found, decision = _answer_against_cpu(device, against_cpu)
    else:
        found, decision = (
            "",
            f"No run is known to have used the CPU alone, so {device} cannot be compared with it.",
        )
    return " ".join(filter(None, [found, doubt, decision]))
