"""Several studies as one, without lending one tokenizer the results or the acceptance of another."""

from collections.abc import Sequence

from edgeproof.results import CONFORMANCE_KINDS
from edgeproof.system.files import Record, content_key


def _subject(result: Record) -> tuple[object, ...]:
    """What a conformance result is about. A reference TSV need not say which tokenizer it came from."""
    reference = result.get("reference", result)
    return result.get("candidate", result.get("model")), reference.get("tokenizer_sha256")


def _belong_together(row: Sequence[Record], results: Sequence[Record]) -> bool:
    """Single commands on one candidate and one reference make one row. Checks from studies stand alone."""
    if not row or not results:
        return False
    if all(result in row for result in results):
        return True
    has_that_kind = any(each["kind"] == result["kind"] for each in row for result in results)
    are_single = all("tokenizer" not in each or each["kind"] == "audit" for each in [*row, *results])
    return are_single and not has_that_kind and len({_subject(each) for each in [*row, *results]}) == 1


def _check_names(study: Record) -> list[str]:
    entries = [result for result in study["results"] if result["kind"] in CONFORMANCE_KINDS]
    entries += [job for job in study["missing"] if "check" in job]
    return list(dict.fromkeys([*(entry["check"] for entry in entries), *study["accept"]]))


def _rows_for(study: Record, rows: dict[str, list[Record]]) -> dict[str, str]:
    """The row that each of the study's checks goes to. They are entered in `rows`."""
    names = {}
    for check in _check_names(study):
        results = [r for r in study["results"] if r["kind"] in CONFORMANCE_KINDS and r["check"] == check]
        name, copy = check, 1
        while name in rows and not _belong_together(rows[name], results):
            copy += 1
            name = f"{check} ({copy})"
        rows.setdefault(name, []).extend(results)
        names[check] = name
    return names


def merge_studies(studies: Sequence[Record]) -> Record:
    """The first study gives the title. A result that several hold appears once."""
    rows: dict[str, list[Record]] = {}
    merged: Record = {"title": studies[0]["title"], "accept": {}, "pinned": {}}
    entries: dict[str, dict[str, Record]] = {"claims": {}, "missing": {}, "results": {}}
    for study in studies:
        names = _rows_for(study, rows)
        for key in ("accept", "pinned"):
            for check, value in study.get(key, {}).items():
                merged[key].setdefault(names.get(check, check), value)
        for key, found in entries.items():
            for entry in study[key]:
                renamed = entry | {"check": names[entry["check"]]} if "check" in entry else entry
                found[content_key(renamed)] = renamed
    return merged | {key: list(found.values()) for key, found in entries.items()}
