"""Writing reference TSVs."""

import shutil
from collections.abc import Collection, Iterable, Iterator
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
from edgeproof.conformance.tsv import BATCH_CASES, CASES_KEY, SHAPE_THE_ANSWERS, comment_lines, read_batches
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
    reference: Reference, entries: Iterable[Entry], stream: IO[bytes], left_out: LeftOutTally, written: Json
) -> int:
    """`written` are the settings in force where these rows begin."""
    count = 0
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
        count = _write_rows(reference, entries, rows, left_out, written={})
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


def _rows_to_keep(reference: Reference, tasks: Collection[str], path: Path) -> set[tuple[Mode, bytes]] | None:
    """The requests in `path`, if it is a TSV that this reference wrote for these tasks. Otherwise None."""
    rows: set[tuple[Mode, bytes]] = set()
    try:
        for batch in read_batches(path) if path.is_file() else ():
            if batch.mode.task not in tasks:
                return None
            identity = reference.identity | TASKS[batch.mode.task].identity(reference)
            if any(batch.settings.get(key) != identity.get(key) for key in SHAPE_THE_ANSWERS):
                return None
            rows.update((batch.mode, request) for request in batch.requests)
    except EdgeproofError:  # A mistyped row is no reason to erase the others.
        return rows if path.read_bytes().startswith(comment_lines(reference.identity)) else None
    return rows or None


def add_to_tsv(reference: Reference, entries: Iterable[Entry], output: Path, tasks: Collection[str]) -> int:
    """Add the entries that `output` lacks, and return their number. A file of another kind is replaced."""
    if (known := _rows_to_keep(reference, tasks, output)) is None:
        return write_tsv(reference, entries, output)
    new = [each for each in entries if (each[0], reference.requests(each[0], [each[-1]])[0]) not in known]
    with atomic(output) as partial, partial.open("wb") as stream:
        stream.write(output.read_bytes().removesuffix(b"\n") + b"\n" + comment_lines({CASES_KEY: len(new)}))
        # The old rows may end in another task, so the new ones must name theirs.
        return _write_rows(reference, new, stream, LeftOutTally(), written={"task": None})


def write_reference(reference: Reference, output: Path, corpus: Corpus, mode: Mode) -> int:
    """Encode the corpus, or the built-in one, and return the number of cases."""
    remember(reference, reference.identity | TASKS[mode.task].identity(reference))
    rows = TASKS[mode.task].corpus_cases(reference, corpus)
    mode = reference.effective_mode(mode)
    return write_tsv(reference, ((mode, *row) for row in rows), output)


def one_case_tsv(reference: Reference, mode: Mode, case: Case) -> str:
    """The text of a whole TSV that holds only this case."""
    settings = reference.identity | _settings(reference, mode, "finding", {})
    row = b"%s\t%s\n" % (*reference.requests(mode, [case]), *reference.answers(mode, [case]))
    return (comment_lines(settings) + row).decode()
