"""Decides whether one study passes, item by item. `edgeproof gate` and junit.xml both show these items."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from edgeproof.verdicts import claims, placement
from edgeproof.verdicts.outdated import missing_jobs
from edgeproof.verdicts.quality import SWITCHED_OFF
from edgeproof.verdicts.soundness import advice_status
from edgeproof.verdicts.study import Study, Subject
from edgeproof.verdicts.tokenizer import Tokenizer
from edgeproof.wording import plural
from edgeproof.wording.conformance import segment_caveat
from edgeproof.wording.labels import place
from edgeproof.wording.notices import skipped_sentences
from edgeproof.wording.preflight import predicted_label

STUDY = "study"  # The suite of the items that are about the study as a whole.


class Item(NamedTuple):
    """One line of the gate, and one test case in junit.xml.

    An `unchecked` item was not asked for, or cannot run here. It is listed, but neither passes nor fails.
    """

    suite: str  # What it is about, such as a tokenizer, or a model on a machine.
    name: str
    outcome: Literal["pass", "accepted", "unchecked", "fail"]
    message: str = ""
    detail: str = ""


def _tokenizer_items(tokenizer: Tokenizer) -> Iterator[Item]:
    suite = tokenizer.name
    for id, cause in tokenizer.causes.items():
        if reason := tokenizer.new_causes.get(id):
            yield Item(suite, id, "fail", f"{cause.text.removesuffix('.')}; {reason}", cause.example)
        else:
            yield Item(suite, id, "accepted", cause.text, cause.example)
    if tokenizer.missing:
        return  # Each missing job is a failing item of its own.
    if not tokenizer.has_compared_ids:
        yield Item(suite, "ids", "fail", "no ids were compared")
    elif not tokenizer.causes:
        yield Item(suite, "identical", "pass")
    if caveat := segment_caveat(tokenizer.segment_ids):
        yield Item(suite, "segment ids", "unchecked", caveat)
    if not tokenizer.hunt:
        yield Item(suite, "hunt", "unchecked", "checked only on a fixed list of inputs")
    if tokenizer.audit and not tokenizer.audit.identical:
        for item in tokenizer.audit.items:
            if item.status == "not compared":
                yield Item(suite, f"audit of the {item.item}", "unchecked", item.reason)


def _subject_items(subject: Subject) -> Iterator[Item]:
    for result in subject.benchmarks:
        name, faults = result.benchmark, result.faults
        yield Item(subject.name, name, "fail" if faults else "pass", "; ".join(faults[:5]), "\n".join(faults))
        gaps = Counter(cell.reason for cell in result.unmeasured if cell.status == "unavailable")
        for cell in result.measured:
            if not placement.ran_as_asked(cell):
                gaps[f"{place(cell.configuration)} ran mostly on the CPU"] += 1
            if cell.quality.reason == SWITCHED_OFF:
                gaps["quality is switched off"] += 1
        for reason, count in gaps.items():
            yield Item(subject.name, f"{name}, {plural(count, 'cell')}", "unchecked", reason)
    if advice := subject.recommendation:
        status = advice_status(advice)
        if status == "unconfirmed":
            yield Item(subject.name, "recommendation", "unchecked", "the winner is not confirmed")
        else:
            yield Item(subject.name, "recommendation", "pass" if status == "ship" else "fail", status)


def _preflight_items(study: Study) -> Iterator[Item]:
    """A prediction never fails the gate. The configurations that would not load are listed."""
    for result in study.preflights:
        for cell in result.cells:
            if cell.reason:
                yield Item(f"preflight of {result.model}", predicted_label(cell), "unchecked", cell.reason)


def _import_items(study: Study) -> Iterator[Item]:
    for result in study.imports:
        if result.skipped:
            why = " ".join(skipped_sentences(result.skipped))
            yield Item(result.source, plural(len(result.skipped), "row"), "unchecked", why)


def _claim_items(study: Study) -> Iterator[Item]:
    for claim in study.record.claims:
        judged = claims.judge(claim, study)
        holds = judged.verdict == claims.CONFIRMED
        yield Item("claims", claim.text, "pass" if holds else "fail", f"{judged.verdict}: {judged.reason}")


def examine(study: Study) -> list[Item]:
    """The study passes if no item fails. A study in which nothing was checked fails."""
    items = [item for tokenizer in study.tokenizers for item in _tokenizer_items(tokenizer)]
    items += [item for subject in study.subjects for item in _subject_items(subject)]
    items += [*_preflight_items(study), *_import_items(study), *_claim_items(study)]
    items += [Item(job.check or STUDY, job.name, "fail", job.reason) for job in missing_jobs(study.record)]
    if all(item.outcome == "unchecked" for item in items):
        items.append(Item(STUDY, "evidence", "fail", "nothing was checked or measured"))
    return items
