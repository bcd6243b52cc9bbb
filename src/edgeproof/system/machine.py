"""What identifies this machine in a result."""

import os
import platform
import re
from pathlib import Path

import psutil

from edgeproof.system.files import Record, content_key


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(
        r"^(?:model name|Hardware|Model)\s*: (.+)", info.read_text() if info.exists() else "", re.M
    )
    return found[1] if found else platform.processor() or platform.machine()


def this_machine() -> Record:
    """The host name is left out, so that identical CI runners count as one machine."""
    facts = {
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
    }
    return {"id": content_key(facts), "name": f"{facts['cpu']}, {facts['cores']} cores", **facts}
