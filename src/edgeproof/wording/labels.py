"""Short names for configurations: only the settings that vary are spelled out."""

from collections.abc import Callable, Iterable

from edgeproof.system.files import Record

SETTINGS: dict[str, Callable[[Record], str]] = {
    "weights": lambda cell: f"{cell['weights']} weights",
    "build": lambda cell: f"build {cell['build']}",
    "device_layers": lambda cell: f"{cell['device_layers']} layers" if cell["device_layers"] >= 0 else "",
    "kv": lambda cell: f"{cell['kv']} KV",
    "flash_attn": lambda cell: "flash on" if cell["flash_attn"] else "flash off",
    "threads": lambda cell: f"{cell['threads']} thread{'s' * (cell['threads'] != 1)}",
    "prefill_threads": lambda cell: (
        "" if cell["prefill_threads"] == cell.get("threads") else f"{cell['prefill_threads']} prefill threads"
    ),
    "ubatch": lambda cell: f"ubatch {cell['ubatch']}",
}


def place(cell: Record) -> str:
    return {"cpu": "CPU", "split": f"split on {cell['device']}"}.get(cell["mode"], str(cell["device"]))


def labeller(cells: Iterable[Record]) -> Callable[[Record], str]:
    cells = list(cells)
    shown = [key for key in SETTINGS if key == "kv" or len({cell.get(key) for cell in cells}) > 1]

    def label(cell: Record) -> str:
        parts = [place(cell), *(SETTINGS[key](cell) for key in shown if cell.get(key) is not None)]
        return ", ".join(filter(None, parts)) + " (again)" * bool(cell.get("twin"))

    return label


def contrast(label: Callable[[Record], str], this: Record, that: Record) -> str:
    """`this` in full, and of `that` only what differs."""
    mine = label(this).split(", ")
    theirs = [part for part in label(that).split(", ") if part not in mine]
    return f"{label(this)} vs {', '.join(theirs) or label(that)}"


def work_label(cell: Record) -> str:
    size = {"prefill": f" {cell['prompt']}", "request": f" {cell['prompt']}+{cell['output']}"}.get(
        cell["phase"], ""
    )
    return f"{cell['phase']}{size}, depth {cell['depth']}"
