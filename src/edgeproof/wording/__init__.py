"""Labels and sentences about results, shared by the terminal, the gate and the report."""


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: list[str], limit: int) -> str:
    """Such as "a, b and 7 more"."""
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def sentence(phrase: str) -> str:
    """The phrase with a capital letter and a full stop."""
    return f"{phrase[:1].upper()}{phrase[1:].removesuffix('.')}."
