"""Results in words, for the terminal, the gate and the report alike."""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
