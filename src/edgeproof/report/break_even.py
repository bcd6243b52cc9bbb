"""The prompt length at which `split` starts to pay, from whole requests of several lengths."""

from typing import NamedTuple

from edgeproof.results.bench import BenchResult, MeasuredCell, Ratio


class Point(NamedTuple):
    prompt: int
    speed: Ratio  # Split's over the CPU's.
    saving_s: float


class Curve(NamedTuple):
    cell: MeasuredCell  # The split configuration.
    points: list[Point]  # By prompt length.

    @property
    def tokens(self) -> float | None:
        """Where the saving turns positive for good, between two measured lengths. Never extrapolated."""
        losing = [index for index, point in enumerate(self.points) if point.saving_s <= 0]
        if not losing or losing[-1] == len(self.points) - 1:
            return None
        short, long = self.points[losing[-1] : losing[-1] + 2]
        share = -short.saving_s / (long.saving_s - short.saving_s)
        return float(short.prompt + share * (long.prompt - short.prompt))

    @property
    def sentence(self) -> str:
        first, last = self.points[0], self.points[-1]
        if last.saving_s <= 0:
            return f"does not pay at up to {last.prompt} prompt tokens, the longest measured"
        doubt = "" if last.speed.verdict == "faster" else ", though the gain is within the noise"
        if self.tokens is None:
            return f"pays already at {first.prompt} prompt tokens, the shortest measured{doubt}"
        return f"starts to pay at about {self.tokens:.0f} prompt tokens{doubt}"


def curves(result: BenchResult) -> list[Curve]:
    found: dict[tuple[object, ...], Curve] = {}
    for comparison, a, b in result.compared():
        modes = (a.configuration.mode, b.configuration.mode)
        if (
            comparison.work.phase == "request"
            and set(modes) == {"cpu", "split"}
            and comparison.placed_as_asked
        ):
            cpu, split, speed = (a, b, comparison) if modes[0] == "cpu" else (b, a, comparison.reversed())
            curve = found.setdefault((split.configuration, split.work.depth), Curve(split, []))
            curve.points.append(
                Point(split.work.prompt, speed, (cpu.latency_s or 0) - (split.latency_s or 0))
            )
    return [
        Curve(curve.cell, sorted(curve.points, key=lambda point: point.prompt)) for curve in found.values()
    ]
