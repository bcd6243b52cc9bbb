"""Judging where a model really ran, for our own cells and imported ones alike."""

from collections.abc import Mapping

from edgeproof.files import Record

CPU_BELOW, PARTIAL_BELOW = 0.05, 0.5
LOOPBACK = "rpc-loopback"


def device_share(by_buffer: Mapping[str, float] | None) -> float | None:
    """The share that lies outside the CPU's buffers, or None without evidence."""
    if not by_buffer or not (total := sum(by_buffer.values())):
        return None
    on_cpu = (
        n
        for name, n in by_buffer.items()
        if name.startswith(("CPU", "AMX", "BLAS")) or name.endswith("_Host")
    )
    return max(0.0, 1 - sum(on_cpu) / total)


def judge(weights_share: float | None, matmul_share: float | None = None) -> Record:
    """Weights on the device count only as far as the device also multiplies by them."""
    if weights_share is None:
        return {"weights_share": None, "verdict": "unknown"}
    share = weights_share if matmul_share is None else min(weights_share, matmul_share)
    verdict = "cpu" if share < CPU_BELOW else "partial" if share < PARTIAL_BELOW else "accelerated"
    return {"weights_share": weights_share, "verdict": verdict}


def ran_as_asked(cell: Record) -> bool:
    """False for an accelerator cell whose rate must not be credited to the accelerator."""
    return bool(cell["mode"] == "cpu" or cell["placement"]["verdict"] == "accelerated")
