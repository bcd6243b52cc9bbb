"""From a benchmark's axes to flat cells, and to the pairs of them that differ in one thing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import combinations, product
from typing import NamedTuple

from edgeproof.config.schema import Benchmark
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Record

MAX_CELLS = 5000
CPU = "CPU"
KV_BLOCK = 32  # Every quantized KV type packs this many values together.


@dataclass(frozen=True)
class Configuration:
    """What could be shipped."""

    weights: str
    build: str
    mode: str = "cpu"
    device: str = CPU
    device_layers: int = -1
    kv: str = "f16"
    flash_attn: bool = True
    threads: int = 0
    prefill_threads: int | None = None  # None follows `threads`.
    ubatch: int = 512

    @classmethod
    def of(cls, cell: Record) -> "Configuration":
        return cls(**{field.name: cell[field.name] for field in fields(cls)})

    def record(self) -> Record:
        return asdict(self) | {"prefill_threads": self.prefill_threads or self.threads}

    def engine_options(self) -> Record:
        """In the terms of native/core/options.h."""
        device = {} if self.mode == "cpu" else {"device": self.device, "device_layers": self.device_layers}
        threads = {"prefill_threads": self.prefill_threads or self.threads, "decode_threads": self.threads}
        rest = {"kv": self.kv, "flash_attn": str(self.flash_attn).lower(), "ubatch": self.ubatch}
        return {"mode": self.mode} | device | threads | rest

    def apart_from_threads(self) -> "Configuration":
        """Threads change neither placement nor the saved state, so their variants share both."""
        return replace(self, threads=0, prefill_threads=None)


class Work(NamedTuple):
    """What is timed: after `depth` tokens, `prompt` more in a batch, then `output` one by one."""

    phase: str
    depth: int
    prompt: int
    output: int

    @property
    def command(self) -> str:
        return " ".join([self.phase, *(str(count) for count in (self.prompt, self.output) if count)])

    @property
    def context(self) -> int:
        return self.depth + self.prompt + self.output + 4  # With room for the runner's lead-in.


@dataclass(frozen=True)
class Cell:
    configuration: Configuration
    work: Work
    twin: bool = False  # A second copy, for comparing a configuration with itself.
    id: str = field(init=False)

    def __post_init__(self) -> None:
        c, work = self.configuration, self.work
        where = c.mode if c.mode == "cpu" else f"{c.mode}@{c.device}"
        layers = f"-l{c.device_layers}" if c.device_layers >= 0 else ""
        settings = (
            f"kv={c.kv},fa={c.flash_attn:d},t={c.threads},pt={c.prefill_threads or c.threads},ub={c.ubatch}"
        )
        name = f"{c.build},{c.weights},{where}{layers},{settings},{work.command.replace(' ', '-')},d={work.depth}"
        object.__setattr__(self, "id", name + ",twin" * self.twin)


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


def _places(benchmark: Benchmark) -> list[tuple[str, str, int]]:
    on_device = list(product(benchmark.device, benchmark.device_layers))
    return [
        (mode, *place) for mode in benchmark.mode for place in ([(CPU, -1)] if mode == "cpu" else on_device)
    ]


def _thread_counts(benchmark: Benchmark, phase: str, cores: int) -> list[tuple[int, int | None]]:
    decode = [count or cores for count in benchmark.threads]
    if benchmark.prefill_threads is None:
        return [(count, None) for count in decode]
    prefill = [count or cores for count in benchmark.prefill_threads]
    return list(
        product(decode[:1] if phase == "prefill" else decode, prefill[:1] if phase == "decode" else prefill)
    )


def check_size(benchmark: Benchmark, weights: int, name: str = "The benchmark") -> None:
    b = benchmark
    axes: tuple[Sequence[object], ...] = (
        _works(b),
        _places(b),
        b.kv,
        b.flash_attn,
        b.threads,
        b.prefill_threads or [0],
        b.ubatch,
        b.build or [0],
    )
    if (count := weights * math.prod(map(len, axes))) > MAX_CELLS:
        raise EdgeproofError(
            f"{name} has {count:,} cells a model; the limit is {MAX_CELLS:,}. Split its axes."
        )


def expand(benchmark: Benchmark, weights: Sequence[str], builds: Sequence[str], cores: int) -> list[Cell]:
    check_size(benchmark, len(weights))
    cells = []
    for work in _works(benchmark):
        threads = _thread_counts(benchmark, work.phase, cores)
        axes = product(weights, builds, _places(benchmark), benchmark.kv, benchmark.flash_attn, threads)
        for (weight, build, place, kv, flash, counts), ubatch in product(axes, benchmark.ubatch):
            cells.append(Cell(Configuration(weight, build, *place, kv, flash, *counts, ubatch), work))
    return list(dict.fromkeys(cells))


def one_axis_apart(cells: Sequence[Cell]) -> list[Pairing]:
    """In each pair, `a` has the value that the user listed first."""
    axes: list[Record] = [{"mode": "", "device": "", "device_layers": 0}]
    axes += [
        {name: None}
        for name in ("kv", "flash_attn", "threads", "prefill_threads", "ubatch", "weights", "build")
    ]
    pairings = [("self-check", replace(cell, twin=False), cell) for cell in cells if cell.twin]
    for axis in axes:
        alike = defaultdict(list)
        for cell in cells:
            if not cell.twin:
                alike[replace(cell.configuration, **axis), cell.work].append(cell)
        for a, b in (pair for group in alike.values() for pair in combinations(group, 2)):
            differing = [
                name for name in axis if getattr(a.configuration, name) != getattr(b.configuration, name)
            ]
            if len(differing) == 1 or CPU in (a.configuration.device, b.configuration.device):
                pairings.append((differing[0], a, b))
    return pairings


def shape_value(metadata: Record, key: str) -> int | None:
    value = metadata.get(f"{metadata.get('general.architecture')}.{key}")
    return max(value, default=None) if isinstance(value, list) else value


def why_invalid(cell: Cell, metadata: Record) -> str | None:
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
