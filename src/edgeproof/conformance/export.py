"""Writing reference TSVs."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from edgeproof.conformance.corpus import Corpus
from edgeproof.conformance.known_references import remember
from edgeproof.conformance.protocol import FLAGS, Case, Mode
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.tasks import TASKS
from edgeproof.conformance.tsv import BATCH_CASES, comment_lines
from edgeproof.system.files import MIB, Json, atomic
from edgeproof.system.progress import bar, tell

Entry = tuple[Mode, str, Case]  # The string is the case's category.


def _batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Batches are limited by size as well as count, since encoding needs 100 times a text's size in memory."""
    batch: list[Case] = []
    size = 0
    for case in cases:
        batch.append(case)
        size += len(str(case))
        if len(batch) == BATCH_CASES or size > MIB:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _settings(reference: Reference, mode: Mode, category: str, written: Json) -> Json:
    """The `# key: value` settings for rows of this mode and category. `written` are those now in force."""
    task = TASKS[mode.task]
    label = {"task": mode.task} if task.needs_label or "task" in written else {}
    flags = {flag: getattr(mode, flag) for flag in FLAGS}
    return task.identity(reference) | label | flags | {"category": category}


def write_tsv(reference: Reference, entries: Iterable[Entry], output: Path) -> int:
    """Returns the number of cases written. Inputs that the reference rejects are skipped, and their count is printed."""
    count = refused = 0
    written: Json = {}
    with atomic(output) as partial, partial.open("wb") as stream, bar("Encoding", unit=" cases") as progress:
        stream.write(comment_lines(reference.identity))
        for (mode, category), group in groupby(entries, key=lambda entry: entry[:2]):
            settings = _settings(reference, mode, category, written)
            stream.write(
                comment_lines({key: value for key, value in settings.items() if written.get(key) != value})
            )
            written = settings
            for batch in _batches(case for _, _, case in group):
                cases = reference.answerable(mode, batch)
                columns = zip(reference.requests(mode, cases), reference.answers(mode, cases), strict=True)
                stream.writelines(b"%s\t%s\n" % line for line in columns)
                count, refused = count + len(cases), refused + len(batch) - len(cases)
                progress.update(len(batch))
        if refused and not count:
            raise reference.all_rejected_error()
    if refused:
        tell(f"The reference refuses {refused:,} of {count + refused:,} inputs, so they were left out.")
    return count


def write_reference(reference: Reference, output: Path, corpus: Corpus, mode: Mode) -> int:
    """Encode the corpus, or the built-in one, and return the number of cases."""
    remember(reference)
    cases = TASKS[mode.task].corpus_cases(reference, corpus)
    mode = reference.effective_mode(mode)
    return write_tsv(reference, ((mode, category, case) for category, case in cases), output)


def one_case_tsv(reference: Reference, mode: Mode, case: Case) -> str:
    """The text of a whole TSV that holds only this case."""
    settings = reference.identity | _settings(reference, mode, "finding", {})
    row = b"%s\t%s\n" % (*reference.requests(mode, [case]), *reference.answers(mode, [case]))
    return (comment_lines(settings) + row).decode()
