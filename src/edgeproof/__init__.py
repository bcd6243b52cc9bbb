"""Prove a tokenizer identical, and choose the configuration to ship on a device."""

import importlib
from typing import TYPE_CHECKING, Any

from edgeproof.errors import EdgeproofError

if TYPE_CHECKING:
    from edgeproof.conformance.pairs import PairEncoder
    from edgeproof.engine import Engine

__all__ = ["EdgeproofError", "Engine", "PairEncoder"]
_HOMES = {"Engine": "edgeproof.engine", "PairEncoder": "edgeproof.conformance.pairs"}


def __getattr__(name: str) -> Any:
    """These load on first use, so that `edgeproof --help` imports nothing heavy."""
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeproof' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
