"""From a benchmark's axes to flat cells, and to the pairs of them that differ in one thing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any

from edgeproof.config.axes import AXES, CPU, PLACE, Configuration
from edgeproof.config.schema import Benchmark
from edgeproof.config.work import Work
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Json

MAX_CELLS = 5000
KV_BLOCK = 32  # Every quantized KV type packs this many values together.
Choices = list[dict[str, Any]]  # The values that one axis, or a few that go together, can take.


@dataclass(frozen=True)
class Cell:
    configuration: Configuration
    work: Work
    twin: bool = False  # A second copy, for comparing a configuration with itself.

    @cached_property
    def id(self) -> str:
        work = f"{self.work.command.replace(' ', '-')},d={self.work.depth}"
        return f"{self.configuration.id},{work}" + ",twin" * self.twin


Pairing = tuple[str, Cell, Cell]  # The kind, a and b.


def _works(benchmark: Benchmark) -> list[Work]:
    sizes = {
        "prefill": [(prompt, 0) for prompt in benchmark.prompt],
        "decode": [(0, benchmark.block_tokens)],
        "request": [(prompt, benchmark.output) for prompt in benchmark.prompt],
    }
    return [
        Work(phase, depth, *size)
        for phase in benchmark.phase
        for depth in benchmark.depth
        for size in sizes[phase]
    ]


def _places(benchmark: Benchmark) -> Choices:
    on_device = list(product(benchmark.listed("device"), benchmark.listed("device_layers")))
    return [
        dict(zip(PLACE, (mode, *place), strict=True))
        for mode in benchmark.listed("mode")
        for place in ([(CPU, -1)] if mode == "cpu" else on_device)
    ]


def _thread_counts(benchmark: Benchmark, phase: str, cores: int) -> Choices:
    """Threads that a phase does not use are not varied in it."""
    decode = [count or cores for count in benchmark.listed("threads")]
    prefill = [None if count is None else count or cores for count in benchmark.listed("prefill_threads")]
    if prefill != [None]:
        decode, prefill = (
            decode[:1] if phase == "prefill" else decode,
            prefill[:1] if phase == "decode" else prefill,
        )
    return [{"threads": first, "prefill_threads": second} for first, second in product(decode, prefill)]


def _choices(benchmark: Benchmark, phase: str, cores: int) -> list[Choices]:
    """For the axes that a benchmark lists itself, in the table's order."""
    together = {"mode": _places(benchmark), "threads": _thread_counts(benchmark, phase, cores)}
    covered = (*PLACE, "threads", "prefill_threads")
    return [
        together.get(name) or [{name: value} for value in benchmark.listed(name)]
        for name, axis in AXES.items()
        if axis.help and (name in together or name not in covered)
    ]


def check_size(benchmark: Benchmark, weights: int, name: str = "The benchmark") -> None:
    sizes = [
        weights,
        len(benchmark.build or [None]),
        len(_works(benchmark)),
        *map(len, _choices(benchmark, "request", 1)),
    ]
    if (count := math.prod(sizes)) > MAX_CELLS:
        raise EdgeproofError(
            f"{name} has {count:,} cells a model; the limit is {MAX_CELLS:,}. Split its axes."
        )


def expand(benchmark: Benchmark, weights: Sequence[str], builds: Sequence[str], cores: int) -> list[Cell]:
    check_size(benchmark, len(weights))
    cells = []
    for work in _works(benchmark):
        for weight, build, chosen in product(
            weights, builds, product(*_choices(benchmark, work.phase, cores))
        ):
            settings = {name: value for choice in chosen for name, value in choice.items()}
            cells.append(Cell(Configuration(weight, build, **settings), work))
    return list(dict.fromkeys(cells))


def one_axis_apart(cells: Sequence[Cell]) -> list[Pairing]:
    """In each pair, `a` has the value that the user listed first. Any place may be compared with the CPU."""
    pairings = [("self-check", replace(cell, twin=False), cell) for cell in cells if cell.twin]
    singles = [name for name, axis in AXES.items() if axis.help and name not in PLACE]
    for varied in [PLACE, *((name,) for name in [*singles, "weights", "build"])]:
        alike = defaultdict(list)
        for cell in (cell for cell in cells if not cell.twin):
            others = tuple(value for name, value in vars(cell.configuration).items() if name not in varied)
            alike[others, cell.work].append(cell)
        for a, b in (pair for group in alike.values() for pair in combinations(group, 2)):
            differing = [
                name for name in varied if getattr(a.configuration, name) != getattr(b.configuration, name)
            ]
            if len(differing) == 1 or CPU in (a.configuration.device, b.configuration.device):
                pairings.append((differing[0], a, b))
    return pairings


def shape_value(metadata: Json, key: str) -> int | None:
    value = metadata.get(f"{metadata.get('general.architecture')}.{key}")
    return max(value, default=None) if isinstance(value, list) else value


def why_invalid(cell: Cell, metadata: Json) -> str | None:
    """What llama.cpp would refuse, or what would mean nothing, known from the GGUF's header alone."""
    types = cell.configuration.kv.split("/")
    key_is_packed, value_is_packed = (kind not in ("f32", "f16", "bf16") for kind in (types[0], types[-1]))
    if value_is_packed and not cell.configuration.flash_attn:
        return "invalid: a quantized V cache needs flash attention"
    heads = shape_value(metadata, "attention.head_count")
    for side, is_packed in (("key", key_is_packed), ("value", value_is_packed)):
        width = shape_value(metadata, f"attention.{side}_length")
        width = width or (heads and (shape_value(metadata, "embedding_length") or 0) // heads)
        if is_packed and width and width % KV_BLOCK:
            return (
                f"invalid: the model's {side} heads are {width} wide, not a multiple of the type's {KV_BLOCK}"
            )
    trained = shape_value(metadata, "context_length")
    if trained and (needed := cell.work.depth + cell.work.prompt + cell.work.output) > trained:
        return f"invalid: needs {needed} tokens of context, and the model has {trained}"
    return None
