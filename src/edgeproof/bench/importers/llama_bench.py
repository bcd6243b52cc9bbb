"""llama-bench's rows as cells, across the column names that its versions have used."""

import re
from bisect import bisect_left
from pathlib import Path, PureWindowsPath

from edgeproof.bench.importers.cells import cell, kv_name, number, switch, whole
from edgeproof.bench.importers.llama_bench_formats import rows
from edgeproof.errors import EdgeproofError
from edgeproof.results.imported import ImportedCell, ImportedConfiguration, ImportedWork
from edgeproof.system.files import Json
from edgeproof.verdicts import placement

_CPU_BACKENDS = {"cpu", "blas", "amx", "zendnn", ""}
_OLD_BACKEND_FLAGS = ("cuda", "opencl", "vulkan", "kompute", "metal", "sycl")
_BUFFER = re.compile(r"load_tensors: +(\S+) +(?:model )?buffer size *= *(\d+(?:\.\d+)?) MiB")
# Rows that differ in one of these are not compared.
_OTHER_SETTINGS = (
    "n_batch",
    "no_kv_offload",
    "nkvo",
    "use_mmap",
    "mmap",
    "load_mode",
    "lm",
    "split_mode",
    "sm",
    "tensor_split",
    "ts",
    "cpu_mask",
    "poll",
    "repack",
    "n_cpu_moe",
    "tensor_buft_overrides",
    "ot",
    "no_op_offload",
    "nopo",
    "embeddings",
    "size",
)


def _loads(text: str) -> tuple[list[int], list[dict[str, float]]]:
    """The weight buffers of each model load in a pasted log, and the lines at which those loads begin."""
    starts: list[int] = []
    buffers: list[dict[str, float]] = []
    previous = -2
    for number_, line in enumerate(text.split("\n"), 1):
        if found := _BUFFER.search(line):
            if number_ > previous + 1:
                starts.append(number_)
                buffers.append({})
            buffers[-1][found[1]] = buffers[-1].get(found[1], 0) + float(found[2])
            previous = number_
    return starts, buffers


def _device(row: Json) -> tuple[str, int | None]:
    backends = re.split(r"\s*,\s*", str(row.get("backends") or ""))
    backends += [flag.upper() for flag in _OLD_BACKEND_FLAGS if switch(row.get(flag))]
    accelerators = [backend for backend in backends if backend.lower() not in _CPU_BACKENDS]
    named, layers = str(row.get("devices") or "auto"), whole(row.get("n_gpu_layers"), "n_gpu_layers")
    if layers == 0 or named.lower() in ("none", "cpu") or (named.lower() == "auto" and not accelerators):
        return "CPU", None
    return (",".join(accelerators) if named.lower() == "auto" else named), layers


def _cell(path: Path, index: int, row: Json, buffers: dict[str, float] | None) -> ImportedCell:
    prompt, output = (whole(row.get(key), key) or 0 for key in ("n_prompt", "n_gen"))
    if not prompt and not output:
        raise EdgeproofError("the test has neither prompt tokens nor generated ones.")
    device, layers = _device(row)
    old_kv = "f32" if switch(row.get("f16_kv")) is False else None
    file_name = PureWindowsPath(str(row.get("model_filename") or "")).name
    if not (model := row.get("model_type") or file_name):
        raise EdgeproofError("this row names no model. If it is a row of totals, remove it.")
    configuration = ImportedConfiguration(
        build=str(row["build_commit"]) if row.get("build_commit") else None,
        mode="cpu" if device == "CPU" else "accel",
        device=device,
        device_layers=layers,
        kv=kv_name(row.get("type_k") or old_kv, row.get("type_v") or old_kv),
        flash_attn=switch(row.get("flash_attn")),
        threads=whole(row.get("n_threads"), "n_threads"),
        ubatch=whole(row.get("n_ubatch"), "n_ubatch"),
        other_settings={key: str(row[key]).lower() for key in _OTHER_SETTINGS if key in row}
        | {"file": file_name},
    )
    phase = "request" if prompt and output else "prefill" if prompt else "decode"
    return cell(
        path,
        index,
        ImportedWork(phase, whole(row.get("n_depth"), "n_depth") or 0, prompt, output),
        number(row["avg_ts"], "the rate"),
        None,
        machine=", ".join(str(row[key]).strip() for key in ("cpu_info", "gpu_info") if row.get(key)) or None,
        model=str(model),
        configuration=configuration,
        placement=placement.judge(0.0 if device == "CPU" else placement.device_share(buffers)),
    )


def read(path: Path, text: str) -> list[ImportedCell]:
    starts, loads = _loads(text)
    cells = []
    owners: dict[int, list[object]] = {}
    for index, (line, row) in enumerate(rows(text)):
        # A logged load speaks for the first row after it, and for later rows of the same model and offload.
        load = bisect_left(starts, line) - 1
        loaded_as = [row.get(key) for key in ("model_type", "model_filename", "n_gpu_layers", "devices")]
        is_its_load = load >= 0 and owners.setdefault(load, loaded_as) == loaded_as
        try:
            cells.append(_cell(path, index, row, loads[load] if is_its_load else None))
        except EdgeproofError as error:
            raise EdgeproofError(f"line {line}: {error}") from None
    return cells
