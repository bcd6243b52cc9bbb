"""What the names of buffers and backends say about where another tool's run took place."""

import re
from collections.abc import Iterable, Mapping

from edgeproof.verdicts.placement import device_share, is_cpu_memory

ANY_GPU = "a GPU"  # Stands for the devices of a build that the file does not describe.
# llama.cpp's scheduler hands a batch of this many tokens or more to a GPU, even if the weights are in the CPU's memory.
# See `offload_op` in ggml-backend.cpp and in each backend.
MIN_OFFLOADED_BATCH = 32
_HAS_NO_OFFLOAD_OP = re.compile("htp|hexagon|opencl|rpc|webgpu|openvino|zdnn", re.I)
_HOLDS_EMBEDDINGS = re.compile("CPU|CPU_Mapped|.*[-_]Host", re.I)


def device_of(buffer: str) -> str:
    """A buffer's name starts with its device's, as in HTP0-REPACK."""
    return re.split("[-_]", buffer)[0]


def devices_with(buffers: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(device_of(name) for name in buffers if not is_cpu_memory(name)))


def weights_share(mib_by_buffer: Mapping[str, float]) -> float | None:
    """The embedding table always stays with the CPU. A list with no buffer for it is incomplete, and gives None."""
    share = device_share(mib_by_buffer)
    is_complete = any(_HOLDS_EMBEDDINGS.fullmatch(name) and mib > 0 for name, mib in mib_by_buffer.items())
    return share if is_complete or share == 0 else None


def taking_large_batches(devices: Iterable[str]) -> str | None:
    """The first of these devices or backends that takes large batches from the CPU. One that we do not know may."""
    names = (name for listed in devices for name in listed.split("/"))
    return next((name for name in names if not _HAS_NO_OFFLOAD_OP.search(name)), None)
