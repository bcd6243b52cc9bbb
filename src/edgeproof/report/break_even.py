"""The prompt length from which `split` is faster than the CPU alone, worked out from requests of several lengths."""

from typing import NamedTuple

from edgeproof.results.bench import BenchResult, MeasuredCell, Ratio


class Point(NamedTuple):
    prompt: int
    speed: Ratio  # The split's speed divided by the CPU's.
    saving_s: float  # How much sooner the split finishes a request.


class Curve(NamedTuple):
    cell: MeasuredCell  # One cell of the split configuration.
    points: list[Point]  # Sorted by prompt length.

    @property
    def tokens(self) -> float | None:
        """The length beyond which every saving is positive. None unless it lies between two measured lengths."""
        losing = [index for index, point in enumerate(self.points) if point.saving_s <= 0]
        if not losing or losing[-1] == len(self.points) - 1:
            return None
        short, long = self.points[losing[-1] : losing[-1] + 2]
        share = -short.saving_s / (long.saving_s - short.saving_s)
        return float(short.prompt + share * (long.prompt - short.prompt))

    @property
    def phrase(self) -> str:
        """Completes a sentence that starts with the configuration's label."""
        first, last = self.points[0], self.points[-1]
        if last.saving_s <= 0:
            return f"is no faster than the CPU at {last.prompt} prompt tokens, the longest measured"
        doubt = "" if last.speed.verdict == "faster" else ", though the gain is within the noise"
        if self.tokens is None:
            return f"is faster than the CPU already at {first.prompt} prompt tokens, the shortest measured{doubt}"
        return f"is faster than the CPU from about {self.tokens:.0f} prompt tokens{doubt}"


def curves(result: BenchResult) -> list[Curve]:
    """One for each split configuration and depth."""
    found: dict[tuple[object, ...], Curve] = {}
    for comparison, a, b in result.compared():
        is_split_against_cpu = {a.configuration.mode, b.configuration.mode} == {"cpu", "split"}
        if comparison.work.phase != "request" or not is_split_against_cpu or not comparison.placed_as_asked:
            continue
        cpu, split, speed = (
            (a, b, comparison) if a.configuration.mode == "cpu" else (b, a, comparison.reversed())
        )
        saving_s = (cpu.latency_s or 0) - (split.latency_s or 0)
        curve = found.setdefault((split.configuration, split.work.depth), Curve(split, []))
        curve.points.append(Point(split.work.prompt, speed, saving_s))
    return [
        Curve(curve.cell, sorted(curve.points, key=lambda point: point.prompt)) for curve in found.values()
    ]
