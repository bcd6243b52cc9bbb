"""Every key of params.yaml. docs/configuration.md explains them."""

import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from edgeproof.config.weight_types import weight_type
from edgeproof.errors import nearest

MODES = ("cpu", "accel", "split")
PHASES = ("prefill", "decode", "request")
KV_TYPES = ("f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
EXPECTATIONS = ("faster", "slower", "equivalent", "best")
INSTALLED = "installed"
MAX_TOKENS = 1 << 20
T = TypeVar("T")
# Marks a name, or a limit that is applied to results afterwards. Changing such a field measures nothing again.
UNKEYED = "unkeyed"


def _choice(value: Any, valid: Sequence[str]) -> str:
    if (word := str(value).strip().lower()) not in valid:
        raise ValueError(f"'{value}' is not possible. {nearest(value, valid)}")
    return word


def _kv(value: Any) -> str:
    return "/".join(dict.fromkeys(_choice(part, KV_TYPES) for part in str(value).split("/", 1)))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_values(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else _as_list(value)


def _as_paths(value: Any) -> Any:
    """A comma separates paths, unless it is part of the name of one that exists."""
    is_one_path = isinstance(value, str) and os.path.exists(os.path.expanduser(value))
    return [value] if is_one_path else _as_values(value)


def _as_cause_ids(value: Any) -> Any:
    """An id holds neither a comma nor a space nor a capital, so every spelling of the list is clear."""
    items = _as_list(value)
    if not all(isinstance(item, str) for item in items):
        return items
    return re.findall(r"[^\s,;]+", " ".join(items).lower())


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a whole number, not true or false.")
    return value


def _matching(pattern: str, meaning: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"'{value}' is not {meaning}.")
        return value

    return AfterValidator(check)


Items = Annotated[list[T], BeforeValidator(_as_list)]
Axis = Annotated[
    list[T],
    Field(min_length=1, max_length=256),
    BeforeValidator(_as_values),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
Text = Annotated[str, Field(min_length=1), _matching(r"[^\0]*", "free of NUL")]
Paths = Annotated[list[Text], BeforeValidator(_as_paths)]
Name = Annotated[Text, Field(max_length=100)]
Whole = Annotated[int, BeforeValidator(_no_flag)]
Tokens = Annotated[Whole, Field(ge=1, le=MAX_TOKENS)]
Depth = Annotated[Whole, Field(ge=0, le=MAX_TOKENS)]
Threads = Annotated[
    Whole, Field(ge=0, le=512), BeforeValidator(lambda n: 0 if str(n).lower() == "all" else n)
]
Layers = Annotated[
    Whole, Field(ge=-1, le=9999), BeforeValidator(lambda n: -1 if str(n).lower() == "all" else n)
]
Seconds = Annotated[float, Field(ge=0, le=7 * 86400)]
Share = Annotated[float, Field(gt=0, lt=1)]
ModeName = Annotated[str, BeforeValidator(lambda value: _choice(value, MODES))]
Phase = Annotated[str, BeforeValidator(lambda value: _choice(value, PHASES))]
Kv = Annotated[str, BeforeValidator(_kv)]
Weights = Annotated[str, AfterValidator(weight_type)]
Device = Annotated[str, _matching(r"[\w.:+\[\]-]+", "a device name such as HTP0")]
Variable = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, value: Any) -> Any:
        """In YAML, a key whose entries are all commented out is null."""
        if isinstance(value, dict):
            return {
                key: item for key, item in value.items() if item is not None or key not in cls.model_fields
            }
        return {} if value is None else value


class Model(Section):
    source: Text
    revision: Text | None = None
    weights: Axis[Weights] | None = None
    unquantized: Text | None = None
    sha256: Annotated[str, _matching(r"[0-9a-fA-F]{64}", "64 hexadecimal digits")] | None = None


class Check(Section):
    tokenizer: Text
    model: Text | None = None
    command: Text | None = None
    decode_command: Text | None = None
    files: Paths = []
    pairs: bool = False
    corpus: Text | None = None
    column: Text = "text"
    timeout: Annotated[float, Field(ge=0.1, le=3600)] = 10
    hunt_seconds: Seconds = 20
    shards: Annotated[Whole, Field(ge=1, le=256)] = 2
    seed: Whole = 0
    accept: Annotated[list[Text], BeforeValidator(_as_cause_ids)] = []

    @model_validator(mode="after")
    def _one_candidate(self) -> Self:
        if (self.model is None) == (self.command is None):
            raise ValueError("name the tokenizer under test with either `model` or `command`.")
        return self


class Method(Section):
    seconds: Seconds = 60
    precision: Share = 0.03
    margin: Annotated[Share, UNKEYED] = 0.05
    block_tokens: Annotated[Tokens, Field(le=4096)] = 8
    seed: Whole = 0
    timeout: Annotated[Seconds, Field(gt=0)] = 1800


class Benchmark(Method):
    models: Annotated[Axis[Name] | None, UNKEYED] = None
    targets: Annotated[Axis[Name] | None, UNKEYED] = None
    mode: Axis[ModeName] = ["cpu", "accel"]
    device: Axis[Device] = ["HTP0"]
    device_layers: Axis[Layers] = [-1]
    kv: Axis[Kv] = ["f16", "q8_0"]
    flash_attn: Axis[bool] = [True]
    threads: Axis[Threads] = [0]
    prefill_threads: Axis[Threads] | None = None
    ubatch: Axis[Annotated[Tokens, Field(le=1 << 16)]] = [512]
    build: Annotated[Axis[Name] | None, UNKEYED] = None
    phase: Axis[Phase] = ["prefill", "decode"]
    depth: Axis[Depth] = [0, 2048]
    prompt: Axis[Tokens] = [128]
    output: Tokens = 32
    self_check: bool = False
    sustain_seconds: Seconds = 0
    corrupt_handoff: bool = False


class Target(Section):
    kind: Annotated[
        Literal["local", "adb"], BeforeValidator(lambda kind: _choice(kind, ("local", "adb")))
    ] = "local"
    serial: Text | None = None
    build: Annotated[Name, UNKEYED] = INSTALLED
    folder: Annotated[str, _matching(r"/[^:;\0]*[^:;\0/]", "an absolute path"), UNKEYED] = (
        "/data/local/tmp/edgeproof"
    )
    memory_mb: Annotated[Whole, Field(ge=1)] | None = None
    max_temperature: float | None = None
    cool_seconds: Seconds = 300
    environment: dict[Variable, Annotated[str, BeforeValidator(str)]] = {}

    @model_validator(mode="after")
    def _serial_means_adb(self) -> Self:
        if self.serial and self.kind != "adb":
            raise ValueError("`serial` needs `kind: adb`.")
        return self


class Build(Section):
    prefix: Text
    toolchain: Text | None = None
    cmake_args: Items[Text] = []


class Quality(Section):
    tokens: Annotated[Whole, Field(ge=0, le=8192)] = 128
    text: Annotated[Text | None, UNKEYED] = None  # Its contents are keyed instead.
    max_kl: Annotated[float, Field(gt=0), UNKEYED] = 0.05
    min_top1: Annotated[float, Field(ge=0, le=1), UNKEYED] = 0.8
    max_perplexity_ratio: Annotated[float, Field(gt=1), UNKEYED] = 1.1
    weight_tokens: Annotated[Whole, Field(ge=64, le=1 << 16)] = 2048
    max_weights_perplexity_ratio: Annotated[float, Field(gt=1), UNKEYED] = 1.28
    max_bits_per_byte: Annotated[float, Field(gt=0), UNKEYED] = 1.5


class Workload(Method):
    prompt_tokens: Tokens
    output_tokens: Tokens
    context: Tokens
    memory_mb: Annotated[Annotated[Whole, Field(ge=1)] | None, UNKEYED] = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (needed := self.prompt_tokens + self.output_tokens) > self.context:
            raise ValueError(
                f"`context` cannot hold the prompt and the output. The nearest valid is {needed}."
            )
        return self


class Selector(Section):
    """Matches the cells that have all of these values."""

    model: Name | None = None
    target: Name | None = None
    weights: Weights | None = None
    build: Name | None = None
    mode: ModeName | None = None
    device: Device | None = None
    kv: Kv | None = None
    flash_attn: bool | None = None
    threads: Threads | None = None
    prefill_threads: Threads | None = None
    ubatch: Tokens | None = None
    phase: Phase | None = None
    depth: Depth | None = None
    prompt: Tokens | None = None


class Claim(Section):
    text: Text
    subject: Selector
    against: Selector = Selector()
    where: Selector = Selector()
    expect: Annotated[str, BeforeValidator(lambda value: _choice(value, EXPECTATIONS))] | None = None
    ratio: Annotated[float, Field(gt=0)] | None = None
    tolerance: Annotated[float, Field(gt=0)] = 0.05

    @model_validator(mode="after")
    def _one_expectation(self) -> Self:
        if (self.expect is None) == (self.ratio is None):
            raise ValueError("say what you believe with either `expect` or `ratio`.")
        if self.subject == Selector():
            raise ValueError("`subject` is empty. Name a setting, such as {kv: q8_0}.")
        return self


class Params(Section):
    title: Text = "edgeproof report"
    models: dict[Name, Model] = {}
    checks: dict[Name, Check] = {}
    benchmarks: dict[Name, Benchmark] = {}
    targets: Annotated[dict[Name, Target], Field(min_length=1)] = {"local": Target()}
    builds: dict[Name, Build] = {}
    quality: Quality = Quality()
    workload: Workload | None = None
    claims: Items[Claim] = []
    imports: Paths = []
    merge: Paths = []
