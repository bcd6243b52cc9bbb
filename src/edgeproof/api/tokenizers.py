"""Checking a tokenizer. A candidate is what `open_candidate` takes, or what it returns."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeproof.conformance.candidates import DEFAULT_TIMEOUT, GREEDY, Candidate, open_candidate
from edgeproof.conformance.check import KEPT_MISMATCHES, run_check
from edgeproof.conformance.corpus import Corpus
from edgeproof.conformance.protocol import PAIR, Mode
from edgeproof.conformance.tsv import read_batches
from edgeproof.errors import EdgeproofError, explaining_os_errors
from edgeproof.results.conformance import AuditResult, CheckResult, HuntResult
from edgeproof.system.files import protect_inputs
from edgeproof.system.progress import say

if TYPE_CHECKING:
    from edgeproof.conformance.reference import Reference

Location = str | Path


def _opened(candidate: object, command: str | None, **options: Any) -> AbstractContextManager[Candidate]:
    """One that the caller opened stays open."""
    if isinstance(candidate, Candidate):
        return nullcontext(candidate)
    return open_candidate(candidate, command=command, **options)


@explaining_os_errors()
def reference(
    tokenizer: Location,
    output: Location,
    *,
    corpus: Location | None = None,
    column: str = "text",
    pairs: bool = False,
    max_len: Sequence[int] = (),
    add_special: bool = True,
    parse_special: bool = True,
) -> int:
    """Write the right ids for the corpus, or for the built-in one, as a TSV. Returns the number of cases."""
    from edgeproof.conformance.export import write_reference

    if pairs and not (add_special and parse_special):
        raise EdgeproofError("Pairs always add and parse special tokens.")
    if max_len and not pairs:
        raise EdgeproofError("--max-len goes with --pairs.")
    protect_inputs(Path(output), corpus, tokenizer)
    mode = PAIR if pairs else Mode(add_special=add_special, parse_special=parse_special)
    return write_reference(
        str(tokenizer), Path(output), Path(corpus) if corpus else None, mode, column, max_len
    )


@explaining_os_errors()
def check(
    candidate: object = None,
    reference: Location | None = None,
    *,
    command: str | None = None,
    tokenizer: Location | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    keep: int = KEPT_MISMATCHES,
) -> CheckResult:
    """Compare a candidate, or a `command`, with a reference TSV. `tokenizer` is the vocabulary for `greedy`."""
    if reference is None:
        raise EdgeproofError("Name a reference TSV. Write one with `edgeproof reference`.")
    if tokenizer is None and isinstance(candidate, str) and candidate == GREEDY:
        tokenizer = next(read_batches(Path(reference))).settings.get("tokenizer")
    with _opened(candidate, command, tokenizer=tokenizer, timeout=timeout) as opened:
        return run_check(opened, Path(reference), keep)


@explaining_os_errors()
def hunt(
    candidate: object = None,
    tokenizer: "Location | Reference | None" = None,
    seconds: float = 60,
    *,
    command: str | None = None,
    decode_command: str | None = None,
    pairs: bool = False,
    cases: int | None = None,
    seed: int = 0,
    only: Sequence[str] = (),
    corpus: Location | None = None,
    column: str = "text",
    timeout: float = DEFAULT_TIMEOUT,
    output: Location | None = None,
) -> HuntResult:
    """Search for inputs that a candidate, or a `command`, gets wrong. `output` gets the shrunk cases as a TSV."""
    from edgeproof.conformance.hunt import HuntOptions, run_hunt, write_shrunk_cases
    from edgeproof.conformance.reference import Reference

    if tokenizer is None:
        raise EdgeproofError("Name the reference tokenizer: a tokenizer.json, its folder, or a hub id.")
    right = tokenizer if isinstance(tokenizer, Reference) else Reference(tokenizer)
    model = candidate if isinstance(candidate, str | Path) else None
    protect_inputs(Path(output) if output else None, model, right.files.pinned, corpus)
    names = [name.strip() for name in (only.split(",") if isinstance(only, str) else only) if name.strip()]
    options = HuntOptions(
        seconds, seed, Corpus(Path(corpus) if corpus else None, column), pairs, names, cases
    )
    settings = {
        "decode_command": decode_command,
        "tokenizer": right.files.pinned,
        "pairs": pairs,
        "timeout": timeout,
    }
    with _opened(candidate, command, **settings) as opened:
        result = run_hunt(opened, right, options)
    if output:
        say(f"Wrote {write_shrunk_cases(result, right, Path(output))} cases to {output}")
    return result


@explaining_os_errors()
def audit(model: Location, tokenizer: Location) -> AuditResult:
    """Compare what a GGUF stores with the original tokenizer."""
    from edgeproof.conformance.audit import audit
    from edgeproof.models.locate import find_gguf

    return audit(find_gguf(str(model)), str(tokenizer)).replace(candidate=str(model))
