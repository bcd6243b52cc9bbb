"""The work that a cell times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """What is timed: after `depth` tokens, `prompt` more in a batch, then `output` one by one."""

    phase: str
    depth: int
    prompt: int
    output: int

    @property
    def command(self) -> str:
        return " ".join([self.phase, *(str(count) for count in (self.prompt, self.output) if count)])

    @property
    def tokens(self) -> int:
        return self.prompt + self.output

    @property
    def context(self) -> int:
        return self.depth + self.prompt + self.output + 4  # With room for the runner's lead-in.
