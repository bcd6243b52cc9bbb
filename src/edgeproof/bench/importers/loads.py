"""The model loads that a pasted log shows. Their buffers are the only evidence of where a model ran."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from edgeproof.bench.importers.devices import ANY_GPU, device_of, devices_with, weights_share
from edgeproof.bench.importers.lines import LogLine
from edgeproof.verdicts.placement import is_cpu_memory

_SIZE = r"(?P<size>\d{1,9}(?:[.,]\d\d?)?) (?P<unit>[MG])i?B"
_WEIGHTS = re.compile(rf"load_tensors: +(?P<name>\S+) +(?:model )?buffer size *= *{_SIZE}")
# What is left of such a line when it is cut, or when another line interrupts it. Other messages start in lower case.
_PART_OF_WEIGHTS = re.compile(r"load_tensors: *(?:[A-Z]|$)|model buffer size")
_FILE_SIZE = re.compile(rf"(?:print_info: file|print_meta: model) size *= *{_SIZE}")
_OFFLOADED = re.compile(r"offloaded (\d{1,9})/\d+ layers")
_USING_DEVICE = re.compile(r"using device (\w+) \(")
_COMPUTE = re.compile(r": +(\S+) compute buffer size *=")
_DRAFT = "loading draft model"
_BEFORE_WEIGHTS = re.compile(
    rf"llama_model_loader: loaded meta|load_tensors: (?:loading|offload|ggml ctx)|{_DRAFT}"
    rf"|{_USING_DEVICE.pattern}|{_FILE_SIZE.pattern}"
)
_AFTER_WEIGHTS = re.compile(r"llama_context:|llama_new_context|(?:KV|compute) buffer size|load time *=")
_MIN_SHARE_OF_FILE = 0.8  # Buffers hold the whole file, but for tensors that llama.cpp does not use.


def _mib(found: re.Match[str]) -> float:
    return float(found["size"].replace(",", ".")) * (1024 if found["unit"] == "G" else 1)


@dataclass
class ModelLoad:
    first_line: int
    has_opening: bool = False  # A log that was filtered may have only the lines of the buffers.
    has_ended: bool = False
    follows_unused_load: bool = False  # With no opening, it may then be only the rest of that load.
    is_unreliable: bool = False  # One of its lines is damaged, or it is of a draft model.
    file_mib: float = 0
    offloaded_layers: int | None = None  # Only a build that can use a device prints this.
    named_devices: list[str] = field(default_factory=list)
    weights: dict[str, float] = field(default_factory=dict)  # MiB by buffer name.
    compute_buffers: list[str] = field(default_factory=list)

    @property
    def gpus(self) -> list[str]:
        """The devices that the process could compute on."""
        named = [device_of(name) for name in self.compute_buffers or [*self.named_devices, *self.weights]]
        if gpus := [name for name in dict.fromkeys(named) if not is_cpu_memory(name)]:
            return gpus
        return [] if self.compute_buffers or self.offloaded_layers is None else [ANY_GPU]

    @property
    def share(self) -> float | None:
        """The share of the weights on devices. None if the log seems to lack one of the buffers."""
        may_be_a_rest = self.follows_unused_load and not self.has_opening
        expects_a_device = may_be_a_rest or (self.offloaded_layers and self.gpus)
        lacks_a_device = expects_a_device and not devices_with(self.weights)
        is_too_small = sum(self.weights.values()) < _MIN_SHARE_OF_FILE * self.file_mib
        return None if self.is_unreliable or lacks_a_device or is_too_small else weights_share(self.weights)

    def is_followed_by_another_at(self, text: str) -> bool:
        if _BEFORE_WEIGHTS.search(text):
            is_second_count = self.offloaded_layers is not None and _OFFLOADED.search(text)
            return bool(self.weights or self.has_ended or is_second_count)
        if found := _WEIGHTS.search(text):
            # A model in several files has one line for each, in a row and with the same name.
            is_repeated = found["name"] in self.weights and found["name"] != next(reversed(self.weights))
            return self.has_ended or (is_repeated and not self.has_opening)
        return self.has_ended and bool(_PART_OF_WEIGHTS.search(text))

    def read(self, text: str) -> None:
        for buffer in _WEIGHTS.finditer(text):
            self.weights[buffer["name"]] = self.weights.get(buffer["name"], 0) + _mib(buffer)
        if _DRAFT in text or _PART_OF_WEIGHTS.search(_WEIGHTS.sub("", text)):
            self.is_unreliable = True
        if found := _FILE_SIZE.search(text):
            self.file_mib = _mib(found)
        if found := _OFFLOADED.search(text):
            self.offloaded_layers = int(found[1])
        self.named_devices += _USING_DEVICE.findall(text)
        self.compute_buffers += _COMPUTE.findall(text)
        self.has_opening |= bool(_BEFORE_WEIGHTS.search(text))
        self.has_ended |= bool(_AFTER_WEIGHTS.search(text))


def is_about_a_load(text: str) -> bool:
    return any(each.search(text) for each in (_BEFORE_WEIGHTS, _PART_OF_WEIGHTS, _WEIGHTS, _AFTER_WEIGHTS))


class ModelLoads:
    """Each process has its own loads. Other lines may stand between the lines of a load, but a result ends it."""

    def __init__(self, lines: Sequence[LogLine], result_lines: Collection[int]) -> None:
        self._by_process: dict[str | None, list[ModelLoad]] = defaultdict(list)
        self._first_run_after: dict[int, object] = {}  # By the load's first line.
        for line in lines:
            loads = self._by_process[line.process]
            if is_about_a_load(line.text):
                if not loads or loads[-1].is_followed_by_another_at(line.text):
                    is_last_unused = bool(loads) and not loads[-1].has_ended
                    loads.append(ModelLoad(line.number, follows_unused_load=is_last_unused))
                loads[-1].read(line.text)
            if loads and line.number in result_lines:
                loads[-1].has_ended = True

    def load_of(self, line: LogLine, run: object) -> ModelLoad | None:
        """The last load before a result's line. Call this for results in file order.

        `run` describes the result's model and offload. A load applies to the first result after it, and to later ones
        with an equal description.
        """
        loads = self._by_process[line.process]
        count = bisect_right(loads, line.number, key=lambda load: load.first_line)
        if not count:
            return None
        load = loads[count - 1]
        return load if self._first_run_after.setdefault(load.first_line, run) == run else None
