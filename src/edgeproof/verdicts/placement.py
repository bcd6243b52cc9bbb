"""Judging where a model really ran, for our own cells and imported ones alike."""

from collections.abc import Mapping

from edgeproof.system.files import Record

CPU_BELOW, PARTIAL_BELOW = 0.05, 0.5
LOOPBACK = "rpc-loopback"


def _is_cpu_memory(buffer: str) -> bool:
    """A device's host buffer, such as HTP0-HOST or CUDA_Host, is where the CPU computes."""
    return buffer.upper().startswith(("CPU", "AMX", "BLAS")) or buffer.upper().endswith(("_HOST", "-HOST"))


def device_share(by_buffer: Mapping[str, float] | None) -> float | None:
    """The share that lies outside the CPU's buffers, or None without evidence."""
    if not by_buffer or not (total := sum(by_buffer.values())):
        return None
    return sum(amount for buffer, amount in by_buffer.items() if not _is_cpu_memory(buffer)) / total


def _verdict(share: float | None) -> str:
    if share is None:
        return "unknown"
    return "cpu" if share < CPU_BELOW else "partial" if share < PARTIAL_BELOW else "accelerated"


def judge(weights_share: float | None) -> Record:
    """From buffer sizes alone. Those count the embedding table, which never moves, against the device."""
    return {"weights_share": weights_share, "is_lower_bound": True, "verdict": _verdict(weights_share)}


def _work_share(graph: Record) -> float | None:
    """Earlier results have the multiplications' number and not their size."""
    return device_share(graph.get("matmul_work", graph["matmuls"]))


def judge_graphs(buffers: Record, mode: str, phase: str) -> Record:
    """By where the matrix multiplications ran, weighted by size, in each graph that the device is to run."""
    timed = ["prefill", "decode"] if phase == "request" else [phase]
    graphs = ["prefill"] if mode == "split" else timed
    worst = min((buffers[graph] for graph in graphs), key=lambda seen: _work_share(seen) or 0)
    shares = {
        f"{kind}_share": device_share(worst[kind]) for kind in ("weights", "kv", "ops", "flash_attention")
    }
    work = _work_share(worst)
    return shares | {"matmuls_share": work, "verdict": _verdict(work), "buffers": buffers}


def rejudged(cell: Record) -> Record:
    buffers = cell["placement"].get("buffers")
    return judge_graphs(buffers, cell["mode"], cell["phase"]) if buffers else dict(cell["placement"])


def ran_as_asked(cell: Record) -> bool:
    """False for an accelerator cell whose rate must not be credited to the accelerator."""
    return bool(cell["mode"] == "cpu" or cell["placement"]["verdict"] == "accelerated")
