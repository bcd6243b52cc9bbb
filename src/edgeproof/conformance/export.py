"""Writing reference TSVs."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from edgeproof.conformance.corpus import Corpus
from edgeproof.conformance.known_references import remember
from edgeproof.conformance.left_out import LeftOutTally
from edgeproof.conformance.protocol import FLAGS, Case, Mode
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.tasks import TASKS
from edgeproof.conformance.tsv import BATCH_CASES, CASES_KEY, comment_lines
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import MIB, Json, atomic
from edgeproof.system.progress import bar, tell
from edgeproof.wording.coverage import corpus_rows_sentence, left_out_sentence

# The mode, the category, the line in the user's corpus if there is one, and the case.
Entry = tuple[Mode, str, int | None, Case]


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Batches are limited by size as well as count, since encoding needs 100 times a text's size in memory."""
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += len(str(entry[-1]))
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


def _write_rows(
    reference: Reference, entries: Iterable[Entry], stream: IO[bytes], left_out: LeftOutTally
) -> int:
    count = 0
    written: Json = {}
    with bar("Encoding", unit=" cases") as progress:
        for (mode, category), group in groupby(entries, key=lambda entry: entry[:2]):
            settings = _settings(reference, mode, category, written)
            stream.write(
                comment_lines({key: value for key, value in settings.items() if written.get(key) != value})
            )
            written = settings
            for batch in _batches(group):
                _, _, lines, offered = zip(*batch, strict=True)
                refusals = reference.refusals(mode, offered)
                left_out.add(lines, refusals)
                cases = [case for case, reason in zip(offered, refusals, strict=True) if reason is None]
                columns = zip(reference.requests(mode, cases), reference.answers(mode, cases), strict=True)
                stream.writelines(b"%s\t%s\n" % line for line in columns)
                count += len(cases)
                progress.update(len(batch))
    return count


def write_tsv(reference: Reference, entries: Iterable[Entry], output: Path) -> int:
    """Returns the number of cases written. Inputs that the reference refuses are listed in the header, and printed."""
    left_out = LeftOutTally()
    # The header counts the rows, so they are written first, to a file of their own.
    with atomic(output) as partial, partial.open("wb") as stream, TemporaryFile(dir=partial.parent) as rows:
        count = _write_rows(reference, entries, rows, left_out)
        if left_out.records() and not count:
            raise EdgeproofError(left_out.nothing_left_message())
        stream.write(comment_lines(reference.identity | {CASES_KEY: count}))
        stream.writelines(f"# {key}: {value}\n".encode() for key, value in left_out.header())
        rows.seek(0)
        shutil.copyfileobj(rows, stream)
    for sentence in map(left_out_sentence, left_out.records()):
        tell(sentence)
    if (corpus_rows := left_out.corpus_rows()) and corpus_rows.left_out:
        tell(corpus_rows_sentence(corpus_rows))
    return count


def write_reference(reference: Reference, output: Path, corpus: Corpus, mode: Mode) -> int:
    """Encode the corpus, or the built-in one, and return the number of cases."""
    remember(reference)
    rows = TASKS[mode.task].corpus_cases(reference, corpus)
    mode = reference.effective_mode(mode)
    return write_tsv(reference, ((mode, *row) for row in rows), output)


def one_case_tsv(reference: Reference, mode: Mode, case: Case) -> str:
    """The text of a whole TSV that holds only this case."""
    settings = reference.identity | _settings(reference, mode, "finding", {})
    row = b"%s\t%s\n" % (*reference.requests(mode, [case]), *reference.answers(mode, [case]))
    return (comment_lines(settings) + row).decode()
