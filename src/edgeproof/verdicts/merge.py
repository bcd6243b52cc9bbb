"""Several studies as one, without lending one tokenizer the results or the acceptance of another."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from pydantic import BaseModel

from edgeproof.results.conformance import (
    AuditResult,
    CheckResult,
    HuntResult,
    TokenizerResult,
)
from edgeproof.results.impact import ImpactResult
from edgeproof.results.study import MissingJob, StudyResult

M = TypeVar("M", bound=BaseModel)
Row = list[TokenizerResult]


def _subject(result: TokenizerResult) -> tuple[str, str | None]:
    """What a result is about. A reference TSV need not say which tokenizer it came from."""
    if isinstance(result, AuditResult):
        return result.candidate or result.model, result.tokenizer_sha256
    if isinstance(result, ImpactResult):
        return result.candidate_name, result.reference_tokenizer.tokenizer_sha256
    assert isinstance(result, CheckResult | HuntResult)
    return result.candidate, result.reference.tokenizer_sha256


def _belong_together(row: Row, results: Row) -> bool:
    """Single commands on one candidate and one reference make one row. Checks from studies stand alone."""
    if not row or not results:
        return False
    if all(result in row for result in results):
        return True
    both = [*row, *results]
    are_single = not any("check" in each.model_fields_set for each in both)
    are_of_different_kinds = len({each.kind for each in both}) == len(both)
    return are_single and are_of_different_kinds and len(set(map(_subject, both))) == 1


def _rows_for(study: StudyResult, rows: dict[str, Row]) -> dict[str, str]:
    """The row that each of the study's checks goes to. They are entered in `rows`."""
    own: dict[str, Row] = {
        name: [] for name in [*study.accept, *filter(None, (job.check for job in study.missing))]
    }
    for result in study.results:  # Outdated ones too: they are renamed with their check.
        if isinstance(result, TokenizerResult):
            own.setdefault(result.check, []).append(result)
    names = {}
    for check, results in own.items():
        name, copy = check, 1
        while name in rows and not _belong_together(rows[name], results):
            copy += 1
            name = f"{check} ({copy})"
        rows.setdefault(name, []).extend(results)
        names[check] = name
    return names


def _renamed(entries: Iterable[M], names: dict[str, str]) -> Iterable[M]:
    for entry in entries:
        check = entry.check if isinstance(entry, TokenizerResult | MissingJob) else None
        yield entry.model_copy(update={"check": names[check]}) if check and names[check] != check else entry


def _once(entries: Iterable[M]) -> list[M]:
    return list({entry.model_dump_json(): entry for entry in entries}.values())


def merge_studies(studies: Sequence[StudyResult]) -> StudyResult:
    """The first study gives the title. A result that several hold appears once."""
    rows: dict[str, Row] = {}
    merged = StudyResult(title=studies[0].title, claims=[], accept={}, pinned={}, missing=[], results=[])
    for study in studies:
        names = _rows_for(study, rows)
        merged.accept = {names[check]: ids for check, ids in study.accept.items()} | merged.accept
        merged.pinned = {
            names.get(check, check): pins for check, pins in study.pinned.items()
        } | merged.pinned
        merged.claims += study.claims
        merged.missing += _renamed(study.missing, names)
        merged.results += _renamed(study.results, names)
    return merged.replace(
        claims=_once(merged.claims), missing=_once(merged.missing), results=_once(merged.results)
    )
