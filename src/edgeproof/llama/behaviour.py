"""The keys of a GGUF that shape its behaviour: the computation, the tokenizer, the stop ids and the chat templates.

Two weight types of one model agree in all of them.
"""

from pathlib import Path
from typing import Any

from edgeproof.llama.gguf_header import read_metadata
from edgeproof.system.files import Json, content_key
from edgeproof.system.text import escape

# With the architecture's own, these begin every key that changes what llama.cpp computes. The other keys hold names
# and licences, say how the file was quantized or split, or are ones that llama.cpp never reads.
_PREFIXES = (
    "general.architecture", "general.sampling.", "tokenizer.", "adapter.", "lilicorr.", "prism.", "xielu.",
)  # fmt: skip
_TEMPLATE_NAMES = "tokenizer.chat_templates"  # Its order is arbitrary, and each template has its own key.
_NAMES_THAT_STRIP = {"phi-3": "phi-3", "phi3": "phi-3", "modern-bert": "modern-bert"}
LONGEST_VALUE = 48


def stripping_family(metadata: Json) -> str | None:
    """The family of models, if any, whose way of stripping white space llama.cpp applies because of the model's name."""
    name = str(metadata.get("general.name", "")).lower()
    return next((family for part, family in _NAMES_THAT_STRIP.items() if part in name), None)


def behaviour_values(metadata: Json) -> Json:
    """The part of a GGUF's metadata that shapes its behaviour."""
    prefixes = (*_PREFIXES, f"{metadata.get('general.architecture')}.")
    values = {
        key: value for key, value in metadata.items() if key.startswith(prefixes) and key != _TEMPLATE_NAMES
    }
    if family := stripping_family(metadata):
        values["general.name"] = family
    return values


def short_value(value: Any) -> str:
    """A long text or array is given as its length and a digest."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"  # The precision of a float32.
    if isinstance(value, str):
        is_short = len(value) <= LONGEST_VALUE
        return f'"{escape(value)}"' if is_short else f"{len(value):,} characters ({content_key(value)})"
    if isinstance(value, list):
        listed = f"[{', '.join(map(short_value, value[:LONGEST_VALUE]))}]"
        is_short = len(listed) <= LONGEST_VALUE
        return listed if is_short else f"{len(value):,} entries ({content_key(ascii(value))})"
    return str(value)


def summarize_behaviour(metadata: Json) -> dict[str, str]:
    return {key: short_value(value) for key, value in sorted(behaviour_values(metadata).items())}


def behaviour_of(path: Path) -> dict[str, str]:
    """Each key of the GGUF that shapes its behaviour, with a short value.

    Results store this, and are compared by it later. So the form of a value must never change.
    """
    return summarize_behaviour(read_metadata(path))
