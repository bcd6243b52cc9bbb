"""`edgeproof compare`: what got worse from an OLD study to a NEW one, and what could not be compared.

Tokenizers are matched by name. A *cell*, one configuration doing one kind of work, is matched by its settings, even
if its build, model file or benchmark has changed.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist, variance
from typing import Literal, NamedTuple

from edgeproof.errors import EdgeproofError
from edgeproof.results.bench import AnyCell, BenchResult, MeasuredCell
from edgeproof.results.evidence import Score
from edgeproof.results.study import CompareResult, StudyResult
from edgeproof.verdicts import claims, intervals, placement
from edgeproof.verdicts.acceptance import Cause, some_characters, some_inputs
from edgeproof.verdicts.features import likely_cause
from edgeproof.verdicts.outdated import job_of, missing_jobs
from edgeproof.verdicts.study import Study, Subject
from edgeproof.verdicts.tokenizer import Tokenizer
from edgeproof.wording.labels import work_label

QUALITY_THRESHOLD = 0.02
# A cell's perplexity comes from few tokens, so rounding alone moves it by a few percent.
CELL_PERPLEXITY_NOISE = 0.05
# What may differ between two matched cells. Those at the start are ignored first.
_MAY_DIFFER = ("build", "benchmark", "target", "weights", "model")


class Remark(NamedTuple):
    """One line of the output. `unmatched` means that OLD has evidence which NEW has nothing to compare with."""

    kind: Literal["regression", "unmatched", "note"]
    text: str


# Tokenizers


def _same_fault_before(cause: Cause, before: Tokenizer) -> list[Cause]:
    """OLD's causes that are the same fault, under any of its ids."""
    if cause.id in before.causes:
        return [before.causes[cause.id]]
    return [
        each for each in before.causes.values() if each.id in cause.names or cause.id in each.also_known_as
    ]


def _newly_hit(cause: Cause, before: Tokenizer, after: Tokenizer) -> str | None:
    """The characters, sentences or inputs that a known cause hits now and did not hit in OLD."""
    same_fault = _same_fault_before(cause, before)
    earlier, old_hunt = same_fault[0], before.hunt
    characters = cause.characters.difference(*(each.characters for each in same_fault))
    if characters:
        return some_characters(characters)
    if cause.scope == "rule" and cause.id not in after.new_causes:
        return None  # An accepted rule covers every input that it explains.
    if sentences := cause.sentences - earlier.sentences:
        return f"{len(sentences)} more ordinary sentences"
    # A longer hunt finds more inputs for the same fault, so its inputs count only if OLD's hunt got as far.
    got_as_far = old_hunt and (old_hunt.complete or not after.hunt or old_hunt.cases >= after.hunt.cases)
    comparable = cause.inputs.keys() if got_as_far else cause.fixed_inputs
    inputs = [cause.inputs[key] for key in sorted(comparable - earlier.inputs.keys())]
    return some_inputs(inputs) if inputs and not earlier.unlisted_inputs else None


def _cause_remarks(before: Tokenizer, after: Tokenizer) -> Iterator[Remark]:
    name = after.name
    for id, cause in after.causes.items():
        why_not_accepted = after.new_causes.get(id)
        if not _same_fault_before(cause, before):
            if why_not_accepted:
                text = cause.text.removesuffix(".")
                yield Remark("regression", f"{name}: new cause {id}: {text}; {why_not_accepted}")
            continue
        is_pinned_and_accepted = id in after.pinned and not why_not_accepted
        if not is_pinned_and_accepted and (hit := _newly_hit(cause, before, after)):
            yield Remark("regression", f"{name}: {id} now also hits {hit}")
    ids_now = {id for cause in after.causes.values() for id in cause.names}
    for id in sorted(before.causes.keys() - ids_now):
        yield Remark("note", f"{name}: {id} was not seen again")
    if before.check and after.check and after.mismatches > before.mismatches:
        is_expected = after.status == "accepted" or before.check.total != after.check.total
        text = f"{name}: {after.mismatches} reference cases differ, up from {before.mismatches}"
        yield Remark("note" if is_expected else "regression", text)


def _lost_evidence(before: Tokenizer, after: Tokenizer) -> Iterator[str]:
    asked_for = [*(result.kind for result in after.results), *after.missing]
    yield from (f"no {result.kind} any more" for result in before.results if result.kind not in asked_for)
    if before.segment_ids == "checked" and after.lacks_segment_ids:
        yield "segment ids are no longer checked"
    if before.check and after.check and after.check.total < before.check.total:
        yield f"{after.check.total:,} reference cases, down from {before.check.total:,}"


def _tokenizer_remarks(old: Study, new: Study) -> Iterator[Remark]:
    unmatched = {tokenizer.name: tokenizer for tokenizer in old.tokenizers}
    for after in new.tokenizers:
        before = unmatched.pop(after.name, Tokenizer(after.name, [], {}))
        yield from _cause_remarks(before, after)
        yield from (Remark("unmatched", f"{after.name}: {loss}") for loss in _lost_evidence(before, after))
    yield from (Remark("unmatched", f"{name}: no longer checked") for name in unmatched)


# Matching cells


@dataclass(eq=False)
class StudyCell:
    """A cell, with the benchmark and the subject that it belongs to."""

    name: str
    subject: Subject
    result: BenchResult
    cell: AnyCell

    def key(self, ignored: Sequence[str]) -> tuple[object, ...]:
        """Equal for two cells that differ only in what is ignored."""
        facts = vars(self.cell.configuration) | {
            "benchmark": self.result.benchmark,
            "target": self.result.target,
            "model": self.result.model,
            "machine": self.result.machine.id,
        }
        return (
            self.cell.work,
            self.cell.twin,
            *(value for name, value in facts.items() if name not in ignored),
        )


class MeasuredTwice(NamedTuple):
    """Two matched cells that both have a rate. `old` and `new` are the cells of `before` and `after`."""

    before: StudyCell
    after: StudyCell
    old: MeasuredCell
    new: MeasuredCell

    @property
    def is_on_one_machine(self) -> bool:
        return self.before.subject.machine.id == self.after.subject.machine.id


def _cells_of(study: Study) -> list[StudyCell]:
    cells = []
    for subject in study.subjects:
        for result in subject.benchmarks:
            for cell in result.cells:
                name = f"{subject.model}, {result.benchmark}: {study.label(cell)}; {work_label(cell.work)}"
                cells.append(StudyCell(name, subject, result, cell))
    return cells


def _grouped(cells: Sequence[StudyCell], ignored: Sequence[str]) -> dict[tuple[object, ...], list[StudyCell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.key(ignored)].append(cell)
    return groups


def _match(old: Sequence[StudyCell], new: Sequence[StudyCell]) -> dict[StudyCell, StudyCell]:
    """The old cell for each new cell that has one.

    Exact matches come first. Each later round ignores more differences, and the machine is ignored last. If several
    cells then look alike, they are paired in order, but only if both studies have the same number of them.
    """
    subsets = [subset for size in range(len(_MAY_DIFFER) + 1) for subset in combinations(_MAY_DIFFER, size)]
    matched: dict[StudyCell, StudyCell] = {}
    for ignored in [*subsets, *((*subset, "machine") for subset in subsets)]:
        taken = set(matched.values())
        old_groups = _grouped([cell for cell in old if cell not in taken], ignored)
        for key, group in _grouped([cell for cell in new if cell not in matched], ignored).items():
            if len(group) == len(old_groups[key]):
                matched |= zip(group, old_groups[key], strict=True)
    return matched


# Speed


class SpeedTest(NamedTuple):
    """A one-sided t-test of whether a cell has become slower, on the logarithms of its rates."""

    threshold: float  # The smallest slowdown that counts, as a share of the old rate.
    noise: float  # The standard deviation of a log rate between whole runs.
    cells: int  # How many cells are tested. They share one 5% chance of a false alarm.

    def _error(self, pair: MeasuredTwice) -> tuple[float, float]:
        """The standard error of the log ratio, and the margin beyond which chance is ruled out."""
        estimates = [_variance_of_log_rate(pair.old), _variance_of_log_rate(pair.new)]
        total = sum(part for part, _ in estimates) + 2 * self.noise**2
        # The Welch-Satterthwaite equation, with the noise between runs taken as known.
        degrees = total**2 / max(sum(part**2 / freedom for part, freedom in estimates), 1e-300)
        quantile = intervals.t_quantile(min(max(degrees, 1), 1e6), 2 * 0.05 / self.cells)
        return math.sqrt(total), quantile * math.sqrt(total)

    def ratio(self, pair: MeasuredTwice) -> tuple[float, float]:
        """The new rate divided by the old, and the upper bound of that ratio."""
        _, margin = self._error(pair)
        ratio = pair.new.tokens_per_s / pair.old.tokens_per_s
        return ratio, ratio * math.exp(margin)

    def detectable_slowdown(self, pair: MeasuredTwice) -> float:
        """The smallest slowdown that this test would report nine times in ten."""
        error, margin = self._error(pair)
        failing_ratio = min(1 - self.threshold, math.exp(-margin))
        return 1 - failing_ratio * math.exp(-NormalDist().inv_cdf(0.9) * error)


def _variance_of_log_rate(cell: MeasuredCell) -> tuple[float, int]:
    """The variance of the mean over the cell's replicates, and its degrees of freedom."""
    logs = [intervals.log_rate(1, replicate.seconds) for replicate in cell.replicates]
    return variance(logs) / len(logs), len(logs) - 1


def _speed_remarks(pair: MeasuredTwice, test: SpeedTest) -> Iterator[Remark]:
    if not pair.is_on_one_machine:
        why = f"OLD was measured on a different machine ({pair.before.subject.machine.name})"
        yield Remark("unmatched", f"{pair.after.subject.name}: speed is not judged, because {why}")
        return
    ratio, at_best = test.ratio(pair)
    if ratio >= 1 - test.threshold:
        return
    text = f"{pair.after.name}: {ratio:.2f}× its earlier speed (at best {at_best:.2f}×)"
    old, new = vars(pair.old.configuration), vars(pair.new.configuration)
    text += "".join(
        f", with {axis} {new[axis]} instead of {old[axis]}" for axis in new if new[axis] != old[axis]
    )
    if at_best < 1:
        builds = pair.before.result.builds.get(old["build"]), pair.after.result.builds.get(new["build"])
        yield Remark("regression", text + likely_cause(*builds))
    else:
        yield Remark("note", f"{text}, which the noise between runs could explain")


# Quality and failures


def _perplexity_ratio(pair: MeasuredTwice) -> tuple[float, float] | None:
    """The new perplexity divided by the old, and the rise that may be noise. None unless both scored the same tokens."""
    before, after, old, new = pair
    if before.result.text != after.result.text:
        return None
    old_file = before.result.models[old.configuration.weights]
    new_file = after.result.models[new.configuration.weights]
    scores: list[tuple[Score | None, Score | None, float]] = []
    if old_file.sha256 != new_file.sha256:
        scores.append((old.quality.weights, new.quality.weights, 0))
    if old.quality.depth == new.quality.depth:
        scores.append((old.quality.decode, new.quality.decode, CELL_PERPLEXITY_NOISE))
    for earlier, later, noise in scores:
        if earlier and later and earlier.perplexity and later.perplexity and earlier.tokens == later.tokens:
            return later.perplexity / earlier.perplexity, noise
    return None


def _quality_remarks(pair: MeasuredTwice, threshold: float) -> Iterator[Remark]:
    if pair.old.quality.verdict == "unknown":
        return
    name = f"{pair.after.subject.model}, {pair.new.configuration.weights} weights"
    if pair.new.quality.verdict == "unknown":
        yield Remark("unmatched", f"{name}: quality is no longer known: {pair.new.quality.reason}")
        return
    if not (found := _perplexity_ratio(pair)):
        yield Remark("unmatched", f"{name}: quality was scored on other tokens than in OLD")
        return
    ratio, noise = found
    if ratio > 1 + threshold + noise:
        yield Remark("regression", f"{name}: quality fell; perplexity is {ratio:.3g}× what it was")


def _failure_remarks(before: StudyCell | None, after: StudyCell) -> Iterator[Remark]:
    """Whether the new cell ran, passed quality and stayed on its device. `before` is its match, if it has one."""
    name, new = after.name, after.cell
    old = before.cell if before and before.cell.status == "ok" else None
    if new.status != "ok":
        if old:
            yield Remark("regression", f"{name}: ran before, now {new.status}: {new.reason}")
        elif new.status == "failed":
            yield Remark("regression", f"{name}: failed: {new.reason}")
        return
    if new.quality.verdict == "fail":
        still = "still " if old and old.quality.verdict == "fail" else ""
        yield Remark("regression", f"{name}: {still}fails quality: {new.quality.reason}")
    if not old:
        yield Remark("note", f"{name}: OLD has no rate for it, so its speed is not judged")
    elif placement.ran_as_asked(old) and not placement.ran_as_asked(new):
        yield Remark("regression", f"{name}: now runs mostly on the CPU")


# Whole studies


def _study_remarks(old: Study, new: Study) -> Iterator[Remark]:
    for job in missing_jobs(new.record):
        yield Remark("regression", f"{job.name}: {job.reason}")
    for job in map(job_of, old.record.outdated_results):
        yield Remark("note", f"{job.name}: OLD's result was not used, because it {job.reason}")
    for claim in new.record.claims:
        now, before = claims.judge(claim, new), claims.judge(claim, old)
        if now.verdict == claims.REFUTED and before.verdict != claims.REFUTED:
            yield Remark("regression", f"the claim '{claim.text}' is now refuted: {now.reason}")
    had_winner = {each.model for each in old.subjects if each.recommendation and each.recommendation.winner}
    for subject in new.subjects:
        if subject.model in had_winner and subject.recommendation and not subject.recommendation.winner:
            yield Remark("regression", f"{subject.name}: there is nothing to ship any more")


def _count_evidence(study: Study) -> int:
    """The tokenizers whose ids were compared, plus the cells that have a rate."""
    tokenizers = [tokenizer for tokenizer in study.tokenizers if tokenizer.has_compared_ids]
    return len(tokenizers) + sum(len(result.measured) for result in study.benchmarks)


def compare(
    old_record: StudyResult,
    new_record: StudyResult,
    threshold: float,
    noise: float,
    quality_threshold: float = QUALITY_THRESHOLD,
) -> CompareResult:
    """Compares NEW with OLD.

    `threshold` is the slowdown that counts and `quality_threshold` the rise in perplexity that counts, both as
    fractions. `noise` is how much a rate varies between whole runs, as a relative standard deviation.
    """
    old, new = Study(old_record), Study(new_record)
    old_cells, new_cells = _cells_of(old), _cells_of(new)
    matched = _match(old_cells, new_cells)
    pairs = [
        MeasuredTwice(before, after, before.cell, after.cell)
        for after, before in matched.items()
        if before.cell.status == "ok" and after.cell.status == "ok"
    ]
    on_real_devices = [pair for pair in pairs if not placement.is_loopback(pair.new)]
    on_one_machine = [pair for pair in on_real_devices if pair.is_on_one_machine]
    speed_test = SpeedTest(threshold, noise, len(on_one_machine))

    remarks = [*_tokenizer_remarks(old, new), *_study_remarks(old, new)]
    remarks += [remark for pair in on_real_devices for remark in _speed_remarks(pair, speed_test)]
    remarks += [remark for after in new_cells for remark in _failure_remarks(matched.get(after), after)]
    remarks += [remark for pair in pairs for remark in _quality_remarks(pair, quality_threshold)]
    taken = set(matched.values())
    lost = (before for before in old_cells if before not in taken and before.cell.status == "ok")
    remarks += [Remark("unmatched", f"{before.name}: no cell of NEW matches it") for before in lost]
    if not _count_evidence(old):
        remarks.append(Remark("unmatched", "OLD holds no compared ids and no measured cell"))

    def texts(kind: str) -> list[str]:
        return list(dict.fromkeys(remark.text for remark in remarks if remark.kind == kind))

    if not _count_evidence(new) and not texts("regression"):
        raise EdgeproofError("NEW holds no compared ids and no measured cell, so there is nothing to judge.")
    return CompareResult(
        compared=_count_evidence(new),
        speed_cells_judged=len(on_one_machine),
        visible_slowdown=max(map(speed_test.detectable_slowdown, on_one_machine), default=None),
        different_machines=len(on_one_machine) < len(on_real_devices),
        regressions=texts("regression"),
        unmatched=texts("unmatched"),
        notes=texts("note"),
    )
