"""Writing reference TSVs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from edgeproof.conformance.corpus import Corpus
from edgeproof.conformance.protocol import Case, Mode
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.tasks import TASKS
from edgeproof.conformance.tsv import BATCH_CASES, comment_lines
from edgeproof.system.files import MIB, atomic
from edgeproof.system.progress import bar

Entry = tuple[Mode, str, Case]  # With its category.


def _batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Encoding takes a hundred times the text's size in memory, so a batch is bounded by size too."""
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


def write_tsv(reference: Reference, entries: Iterable[Entry], output: Path) -> int:
    count = 0
    written: dict[str, object] = {}
    with atomic(output) as partial, partial.open("wb") as stream, bar("Encoding", unit=" cases") as progress:
        stream.write(comment_lines(reference.identity))
        for (mode, category), group in groupby(entries, key=lambda entry: entry[:2]):
            settings = {
                "add_special": mode.add_special,
                "parse_special": mode.parse_special,
                "category": category,
            }
            stream.write(
                comment_lines({key: value for key, value in settings.items() if written.get(key) != value})
            )
            written = settings
            for cases in _batches(case for _, _, case in group):
                columns = zip(reference.requests(mode, cases), reference.answers(mode, cases), strict=True)
                stream.writelines(b"%s\t%s\n" % line for line in columns)
                count += len(cases)
                progress.update(len(cases))
    return count


def write_reference(
    tokenizer: str,
    output: Path,
    corpus: Path | None = None,
    mode: Mode = Mode(),  # noqa: B008  (a tuple)
    column: str = "text",
    max_lens: Sequence[int] = (),
) -> int:
    """Encode the corpus, or the built-in one, and return the number of cases."""
    reference = Reference(tokenizer)
    cases = TASKS[mode.task].corpus_cases(reference, Corpus(corpus, column, max_lens))
    return write_tsv(reference, ((mode, category, case) for category, case in cases), output)
