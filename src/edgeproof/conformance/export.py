"""Writing reference TSVs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from edgeproof.conformance import builtin_corpus
from edgeproof.conformance.corpus import read_pairs, read_texts
from edgeproof.conformance.protocol import Case, Mode, Pair
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.tsv import BATCH_CASES, comment_lines
from edgeproof.system.files import atomic
from edgeproof.system.progress import bar

Entry = tuple[Mode, str, Case]  # With its category.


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
            while cases := [case for _, _, case in islice(group, BATCH_CASES)]:
                columns = zip(reference.requests(mode, cases), reference.answers(mode, cases), strict=True)
                stream.writelines(b"%s\t%s\n" % line for line in columns)
                count += len(cases)
                progress.update(len(cases))
    return count


def lengths_around_limit(reference: Reference, query: str, document: str) -> list[int]:
    """Lengths that pad, that just fit, that cut one or two tokens, and that cut nearly all."""
    full, least = reference.pair_length(query, document), reference.pair_encoder.least_max_len
    wanted = (least, least + 1, least + 2, (least + full) // 2, full - 2, full - 1, full, full + 1, full + 5)
    return sorted({length for length in wanted if length >= least})


def pair_cases(
    reference: Reference, corpus: Path | None, max_lens: Sequence[int] = ()
) -> Iterator[tuple[str, Pair]]:
    rows = (
        (("corpus", *row) for row in read_pairs(corpus))
        if corpus
        else builtin_corpus.pairs(reference.added_tokens)
    )
    for category, query, document, max_len in rows:
        for length in [max_len] if max_len else max_lens or lengths_around_limit(reference, query, document):
            yield category, Pair(query, document, length)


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
    cases: Iterable[tuple[str, Case]]
    if mode.task == "pair":
        cases = pair_cases(reference, corpus, max_lens)
    elif corpus:
        cases = (("corpus", text) for text in read_texts(corpus, column))
    else:
        cases = builtin_corpus.texts(reference.added_tokens)
    return write_tsv(reference, ((mode, category, case) for category, case in cases), output)
