"""The prompt length at which `split` starts to pay, from whole requests of several lengths."""

from collections import defaultdict
from typing import NamedTuple

from edgeproof.system.files import Record
from edgeproof.verdicts.study import compared, reverse
from edgeproof.wording.labels import labeller


class Curve(NamedTuple):
    cell: Record  # The split configuration.
    points: list[Record]  # By prompt length: split's speed over the CPU's, and the seconds that it saves.

    @property
    def tokens(self) -> float | None:
        """Where the saving turns positive for good, between two measured lengths. Never extrapolated."""
        losing = [index for index, point in enumerate(self.points) if point["saving_s"] <= 0]
        if not losing or losing[-1] == len(self.points) - 1:
            return None
        short, long = self.points[losing[-1] : losing[-1] + 2]
        share = -short["saving_s"] / (long["saving_s"] - short["saving_s"])
        return float(short["prompt"] + share * (long["prompt"] - short["prompt"]))

    @property
    def sentence(self) -> str:
        first, last = self.points[0], self.points[-1]
        if last["saving_s"] <= 0:
            return f"does not pay at up to {last['prompt']} prompt tokens, the longest measured"
        doubt = "" if last["verdict"] == "faster" else ", though the gain is within the noise"
        if self.tokens is None:
            return f"pays already at {first['prompt']} prompt tokens, the shortest measured{doubt}"
        return f"starts to pay at about {self.tokens:.0f} prompt tokens{doubt}"


def curves(result: Record) -> list[Curve]:
    label = labeller(result["cells"])
    found: dict[tuple[str, int], list[tuple[Record, Record]]] = defaultdict(list)
    for comparison, a, b in compared(result):
        if (
            comparison["phase"] == "request"
            and {a["mode"], b["mode"]} == {"cpu", "split"}
            and comparison["placed_as_asked"]
        ):
            cpu, split = (a, b) if a["mode"] == "cpu" else (b, a)
            point = (comparison if split is b else reverse(comparison)) | {"prompt": a["prompt"]}
            found[label(split), a["depth"]].append(
                (split, point | {"saving_s": cpu["latency_s"] - split["latency_s"]})
            )
    return [
        Curve(pairs[0][0], sorted((point for _, point in pairs), key=lambda p: p["prompt"]))
        for pairs in found.values()
    ]
