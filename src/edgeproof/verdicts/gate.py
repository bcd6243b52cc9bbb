"""Whether a study is in order, with no baseline. `edgeproof gate` and the JUnit file both show these items."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from edgeproof.verdicts import claims, placement
from edgeproof.verdicts.outdated import missing_jobs
from edgeproof.verdicts.quality import SWITCHED_OFF
from edgeproof.verdicts.soundness import advice_status, faults
from edgeproof.verdicts.study import Study, Subject
from edgeproof.verdicts.tokenizer import Tokenizer
from edgeproof.wording import plural
from edgeproof.wording.conformance import segment_caveat
from edgeproof.wording.imports import skipped_sentences
from edgeproof.wording.labels import place
from edgeproof.wording.preflight import predicted_label

STUDY = "study"


class Item(NamedTuple):
    """What is `unchecked` was not asked for, or cannot run here. It is named, and is no pass and no failure."""

    suite: str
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
        return
    if not tokenizer.has_compared_ids:
        yield Item(suite, "ids", "fail", "no ids were compared")
    elif not tokenizer.causes:
        yield Item(suite, "identical", "pass")
    if caveat := segment_caveat(tokenizer.segment_ids):
        yield Item(suite, "segment ids", "unchecked", caveat)
    if not tokenizer.hunt:
        yield Item(suite, "hunt", "unchecked", "checked on a fixed list only")
    audit = tokenizer.audit
    for item in audit.items if audit and not audit.identical else ():
        if item.status == "not compared":
            yield Item(suite, f"audit of the {item.item}", "unchecked", item.reason)


def _subject_items(subject: Subject) -> Iterator[Item]:
    for result in subject.benchmarks:
        name = result.benchmark
        found = faults(result)
        yield Item(subject.name, name, "fail" if found else "pass", "; ".join(found[:5]), "\n".join(found))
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


def examine(study: Study) -> list[Item]:
    items = [item for tokenizer in study.tokenizers for item in _tokenizer_items(tokenizer)]
    items += [item for subject in study.subjects for item in _subject_items(subject)]
    for result in study.preflights:
        for cell in (cell for cell in result.cells if cell.reason):
            items.append(
                Item(f"preflight of {result.model}", predicted_label(cell), "unchecked", cell.reason or "")
            )
    for imported in (each for each in study.imports if each.skipped):
        why = " ".join(skipped_sentences(imported.skipped))
        items.append(Item(imported.source, plural(len(imported.skipped), "row"), "unchecked", why))
    for claim in study.record.claims:
        ruling = claims.judge(claim, study)
        holds = ruling.verdict == claims.CONFIRMED
        items.append(
            Item("claims", claim.text, "pass" if holds else "fail", f"{ruling.verdict}: {ruling.reason}")
        )
    for job in missing_jobs(study.record):
        items.append(Item(job.check or STUDY, job.name, "fail", job.reason))
    if all(item.outcome == "unchecked" for item in items):
        items.append(Item(STUDY, "evidence", "fail", "nothing was checked or measured"))
    return items
