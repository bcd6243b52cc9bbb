"""Making a failing input as small and as plain as it can be while it still fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from edgeproof.conformance.protocol import Case, Pair

# The first of these inputs that still fails, if any does.
FirstFailing = Callable[[Sequence[Case]], Case | None]
PLAINEST = "a"
_TRIES_AT_ONCE = 16


def _without_a_slice(text: str, size: int) -> Iterator[str]:
    return (text[:start] + text[start + size :] for start in range(0, len(text), size))


def _plainer(text: str) -> Iterator[str]:
    for character in dict.fromkeys(text) if len(text) <= 300 else ():
        plainer = "" if character == PLAINEST else PLAINEST if character.isascii() else PLAINEST + "A1."
        yield from (text.replace(character, plain) for plain in plainer)


def _shrink_text(text: str, first_failing: Callable[[Iterable[str]], str | None]) -> str:
    if (
        len(text) <= 64
        and (tiny := first_failing(["", *text] if len(text) > 1 else [""][: len(text)])) is not None
    ):
        text = tiny
    while True:
        before, size = text, max(len(text) // 2, 1)
        while size and text:
            smaller = first_failing(_without_a_slice(text, size))
            if smaller is None:
                size //= 2
            else:
                text, size = smaller, min(size, max(len(smaller) // 2, 1))
        while (plainer := first_failing(_plainer(text))) is not None:
            text = plainer
        if text == before:
            return text


def shrink(
    case: Case, first_failing: FirstFailing, least_max_len: int, time_is_up: Callable[[], bool]
) -> Case:
    """Given time, no single character can be removed from the result."""
    passed: set[Case] = set()

    def search(cases: Iterable[Case]) -> Case | None:
        fresh = (candidate for candidate in cases if candidate not in passed)
        while not time_is_up() and (some := list(dict.fromkeys(islice(fresh, _TRIES_AT_ONCE)))):
            if (found := first_failing(some)) is not None:
                return found
            passed.update(some)
        return None

    if isinstance(case, str):
        return _shrink_text(case, lambda texts: _as_text(search(texts)))
    while (smaller := _shrink_pair(case, search, least_max_len)) != case:
        case = smaller
    return case


def _as_text(case: Case | None, side: int = 0) -> str | None:
    return str(case[side]) if isinstance(case, Pair) else case


def _shrink_pair(pair: Pair, search: Callable[[Iterable[Case]], Case | None], least: int) -> Pair:
    query, document, max_len = pair
    query = _shrink_text(query, lambda texts: _as_text(search(Pair(t, document, max_len) for t in texts), 0))
    document = _shrink_text(
        document, lambda texts: _as_text(search(Pair(query, t, max_len) for t in texts), 1)
    )
    lengths = sorted({*range(least, min(max_len, least + 12)), max_len // 2, max_len - 1})
    shorter = search(Pair(query, document, length) for length in lengths if length >= least)
    return shorter if isinstance(shorter, Pair) else Pair(query, document, max_len)
