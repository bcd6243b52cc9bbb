"""Benchmark results as text for a terminal."""

from click import echo
from tabulate import tabulate

from edgeproof.system.files import MIB, Record
from edgeproof.system.text import escape
from edgeproof.wording.labels import labeller, work_label


def _details(cell: Record) -> str:
    if cell["status"] != "ok":
        return f"{cell['status']}: {cell['reason']}"
    details = [f"peak {cell['peak_memory_bytes'] / MIB:.0f} MiB", f"quality {cell['quality']['verdict']}"]
    if cell["mode"] != "cpu":
        details.append(f"placement {cell['placement']['verdict']}")
    if "latency_s" in cell:
        details.append(f"first token {cell['time_to_first_token_s']:.3f} s, whole {cell['latency_s']:.3f} s")
    if handoff := cell.get("handoff"):
        details.append(f"handoff {handoff['bytes'] / MIB:.1f} MiB in {handoff['seconds'] * 1000:.1f} ms")
    return ", ".join(details)


def show_bench(result: Record) -> None:
    cells = {cell["id"]: cell for cell in result["cells"]}
    label = labeller(cells.values())
    rows = [(work_label(cell), label(cell), cell["tokens_per_s"], _details(cell)) for cell in cells.values()]
    echo(tabulate(rows, ("work", "configuration", "tokens/s", ""), floatfmt=".1f", missingval="-"))
    ratios = [
        (
            work_label(c),
            label(cells[c["b"]]),
            label(cells[c["a"]]),
            c["ratio"],
            f"{c['low']:.3f} to {c['high']:.3f}",
            c["verdict"],
        )
        for c in result["comparisons"]
    ]
    if ratios:
        echo(
            "\n"
            + tabulate(
                ratios, ("work", "this", "over that", "ratio", "95% interval", "verdict"), floatfmt=".3f"
            )
        )
    for weights, model in result["models"].items():
        score = model["score"] or {}
        if score.get("perplexity_ratio"):
            change = score["perplexity_ratio"] - 1
            echo(
                f"\n{weights} weights against {score['against']}: perplexity {change:+.1%}, KL {score['kl']:.4f}"
            )
        elif weights not in ("f32", "f16", "bf16"):
            echo(f"\nWhat the {weights} weights have cost was not measured; see --unquantized.")
    for trace in result["sustained"]:
        rows = [(w["at_s"], w["tokens_per_s"], w["temperature_c"], "") for w in trace["windows"]]
        echo(f"\nSustained: {label(trace)} {trace['reason'] or ''}")
        echo(tabulate(rows, ("seconds", "tokens/s", "°C", ""), floatfmt=".1f", missingval="-"))
    for warning in result["warnings"]:
        echo(f"Warning: {warning}", err=True)


def show_import(result: Record) -> None:
    label = labeller(result["cells"])
    rows = [
        (
            escape(cell["model"]),
            escape(label(cell)),
            work_label(cell),
            cell["tokens_per_s"],
            cell["placement"]["verdict"],
        )
        for cell in result["cells"]
    ]
    echo(
        tabulate(
            rows,
            ("model", "configuration", "work", "tokens/s", "placement"),
            floatfmt=".1f",
            missingval="failed",
        )
    )
    echo(f"{len(rows)} cells, measured elsewhere by {result['tool']}")
    if any(cell["mode"] != "cpu" and cell["placement"]["verdict"] != "unknown" for cell in result["cells"]):
        echo("Placement rests on buffer sizes, which give a lower bound of the device's share.")
