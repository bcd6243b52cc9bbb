"""PocketPal's benchmark JSON. Each run gives a prefill cell and a decode cell."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from edgeproof.bench.importers.cells import FileContents, ImportedRun, RowOrigin, kv_name, parse_switch
from edgeproof.bench.importers.devices import devices_with, taking_large_batches, weights_share
from edgeproof.bench.importers.numbers import parse_integer, parse_number
from edgeproof.errors import EdgeproofError
from edgeproof.results.imported import ImportedCell, ImportedConfiguration, ImportedWork, SkippedRow
from edgeproof.system.files import MIB, Json

_DEVICES = {"cpu": "CPU", "hexagon": "HTP", "gpu": "GPUOpenCL", "opencl": "GPUOpenCL"}


def _buffers(run: Json, kind: str) -> dict[str, float]:
    """MiB by buffer name. The run's "offloaded layers" are no evidence: they repeat what was asked for."""
    memory_buffers = (run.get("log_signals") or {}).get("memory_buffers") or {}
    sizes = memory_buffers.get(f"{kind}_mib") or {}
    return {name: max(parse_number(size, name), 0) for name, size in sizes.items()}


def _is_ios(document: Json) -> bool:
    return str(document.get("platform")).lower() == "ios"


def _offloads_to(document: Json, run: Json, settings: Json) -> str | None:
    """Of the app's backends, only iOS's takes large batches from the CPU. A device that computes has a buffer for it."""
    if compute_buffers := _buffers(run, "compute"):
        return taking_large_batches(devices_with(compute_buffers))
    return "Metal" if _is_ios(document) and settings.get("devices") != ["CPU"] else None


def _failure_reason(run: Json) -> str | None:
    if str(run.get("status", "ok")).strip().lower() == "ok":
        return None
    return str(run.get("error") or run.get("reason") or run["status"])


def _cells(path: Path, document: Json, index: int, run: Json) -> Iterator[ImportedCell]:
    backend = str(run["requested_backend"]).strip().lower()
    settings = (run.get("init_settings") or {}) | (run.get("effective_init_params") or {})
    weights = _buffers(run, "weights")
    token_counts = document.get("bench") or {}
    peak = run.get("peak_memory_mb")
    llama_rn = document.get("llama_rn_version")
    imported_run = ImportedRun(
        RowOrigin(path, index),
        machine=", ".join(str(document[key]) for key in ("device", "soc") if document.get(key)) or None,
        model=str(run["model_id"]),
        configuration=ImportedConfiguration(
            weights=str(run.get("quant") or "") or None,
            build=f"llama.rn {llama_rn}" if llama_rn else None,
            mode="cpu" if backend == "cpu" else "accel",
            device="Metal" if backend == "gpu" and _is_ios(document) else _DEVICES.get(backend, backend),
            kv=kv_name(settings.get("cache_type_k"), settings.get("cache_type_v")),
            flash_attn=parse_switch(settings.get("flash_attn_type")),
            threads=parse_integer(settings.get("n_threads"), "n_threads"),
            ubatch=parse_integer(settings.get("n_ubatch"), "n_ubatch"),
            other_settings={
                key: str(settings[key]) for key in ("use_mmap", "no_extra_bufts") if key in settings
            },
        ),
        weights_share=0.0 if backend == "cpu" and not devices_with(weights) else weights_share(weights),
        offloads_to=_offloads_to(document, run, settings),
        peak_memory_bytes=None if peak is None else parse_number(peak, "peak_memory_mb") * MIB,
    )
    works = {
        "pp_avg": ImportedWork("prefill", 0, parse_integer(token_counts.get("pp"), "pp"), 0),
        "tg_avg": ImportedWork("decode", 0, 0, parse_integer(token_counts.get("tg"), "tg")),
    }
    for key, work in works.items():
        rate = None if run.get(key) is None else parse_number(run[key], key)
        yield imported_run.cell(work, rate, _failure_reason(run))


def read_pocketpal(path: Path, document: Json) -> FileContents:
    contents = FileContents("PocketPal", [], [])
    runs = document["runs"] if isinstance(document["runs"], list) else []
    for index, run in enumerate(runs):
        try:
            cells = list(_cells(path, document, index, run))  # Both of a run's cells, or neither.
            contents.cells.extend(cells)
        except EdgeproofError as error:
            contents.skipped.append(SkippedRow(run=index, reason=str(error).removesuffix(".")))
        except (KeyError, TypeError, AttributeError, ValidationError) as error:
            reason = f"it is not in the form that PocketPal writes ({error!r})"
            contents.skipped.append(SkippedRow(run=index, reason=reason))
    return contents
