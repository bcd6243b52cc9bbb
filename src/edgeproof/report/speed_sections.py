"""The report's sections on our own measurements."""

from collections.abc import Callable, Iterator

from edgeproof.report import break_even
from edgeproof.report.document import Block, Note, Section, Table
from edgeproof.report.speed_figures import subject_figures
from edgeproof.system.files import MIB, Record
from edgeproof.verdicts import placement
from edgeproof.verdicts.quality import bits_per_byte
from edgeproof.verdicts.study import Study, Subject, compared, measured
from edgeproof.wording.labels import labeller, work_label

SPEED = "Speed, memory and quality"
RATIO_FORMATS = {"ratio": ".3f", "low": ".3f", "high": ".3f"}


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def _is_htp(cell: Record) -> bool:
    return bool(cell["device"].upper().startswith("HTP"))


def _comparison_rows(
    study: Study, subjects: list[Subject], wanted: Callable[[Record, Record, Record], bool]
) -> Iterator[Record]:
    for subject in subjects:
        for result in subject.benchmarks:
            label = labeller(result["cells"])
            for comparison, a, b in compared(result):
                if wanted(comparison, a, b):
                    yield {
                        "measured": subject.name if len(subjects) > 1 else None,
                        "work": work_label(b),
                        "this": label(b),
                        "over that": label(a),
                        **{key: comparison[key] for key in ("ratio", "low", "high")},
                        "verdict": comparison["verdict"]
                        if comparison["placed_as_asked"]
                        else "mostly on CPU",
                        "memory change (MiB)": (b["peak_memory_bytes"] - a["peak_memory_bytes"]) / MIB,
                        "KV bytes per token": f"{b['kv_bytes_per_token']:,} vs {a['kv_bytes_per_token']:,}"
                        if comparison["kind"] == "kv"
                        else None,
                        "quality": b["quality"]["verdict"],
                        "processes": comparison["replicates"],
                    }


def _comparisons(name: str, title: str, rows: Iterator[Record], folded: bool = False) -> Table:
    return Table.of(name, title, rows, folded, memory="+.0f", processes="d", **RATIO_FORMATS)


def htp_section(study: Study) -> Section:
    def wanted(comparison: Record, a: Record, b: Record) -> bool:
        return bool(
            comparison["kind"] == "mode" and comparison["placed_as_asked"] and (_is_htp(a) or _is_htp(b))
        )

    table = _comparisons(
        "htp against cpu", "Cells that really ran on the HTP", _comparison_rows(study, study.subjects, wanted)
    )
    cells = [
        cell
        for subject in study.subjects
        for result in subject.benchmarks
        for cell in result["cells"]
        if _is_htp(cell)
    ]
    blocks: list[Block] = [table]
    if table.frame.empty and study.subjects:
        reasons = dict.fromkeys(
            cell["reason"] or "it ran mostly on the CPU, or with no CPU cell beside it" for cell in cells
        )
        why = "; ".join(list(reasons)[:3]) or "no benchmark asks for an HTP device"
        blocks.append(
            Note(
                f"Not measured: {why}. No HTP figure in this report is estimated or simulated.", warning=True
            )
        )
    return Section("HTP against CPU", blocks)


def kv_section(study: Study) -> Section:
    rows = _comparison_rows(study, study.subjects, lambda comparison, _a, _b: comparison["kind"] == "kv")
    results = (result for subject in study.subjects for result in subject.benchmarks)
    pairs = (
        cells for result in results for comparison, *cells in compared(result) if comparison["kind"] == "kv"
    )
    first, *others = dict.fromkeys(cell["kv"].replace("f16", "F16") for cells in pairs for cell in cells) or [
        ""
    ]
    table = _comparisons("kv cache", "What a smaller cache saves and costs", rows)
    return Section(f"KV cache: {first} against {', '.join(others)}", [table])


def _weights_blocks(subject: Subject, name: str) -> Iterator[Block]:
    scores = {
        weights: model["score"]
        for result in subject.benchmarks
        for weights, model in result["models"].items()
        if model.get("score")
    }
    sanity = {
        cell["weights"]: bits_per_byte(cell["quality"]["sanity"])
        for result in subject.benchmarks
        for cell in measured(result)
        if cell["quality"].get("sanity")
    }
    rows = (
        {
            "weights": weights,
            "against": score["against"] or "nothing better",
            "KL (nats)": score.get("kl"),
            "top-1 agreement": score.get("top1"),
            "perplexity": score.get("perplexity"),
            "perplexity ratio": score.get("perplexity_ratio"),
            "tokens": score.get("tokens"),
            "bits a byte on plain English": sanity.get(weights),
            "not scored": score["obstacle"],
        }
        for weights, score in scores.items()
    )
    formats = {"kl": ".4f", "top": ".1%", "perplexity": ".3f", "tokens": ",", "bits": ".2f"}
    yield Table.of(f"weights {name}", "What each weight type costs", rows, False, **formats)


def _quality_title(subject: Subject) -> str:
    on_text = {cell["quality"].get("real_text") for result in subject.benchmarks for cell in measured(result)}
    tokens = (
        "real text"
        if False not in on_text
        else "random tokens"
        if True not in on_text
        else "real text or random tokens"
    )
    return f"What the settings cost: output against CPU with F16 KV, on {tokens}"


def _cell_rows(subject: Subject) -> Iterator[Record]:
    for result in subject.benchmarks:
        label = labeller(result["cells"])
        for cell in result["cells"]:
            yield {
                "benchmark": result["benchmark"],
                "work": work_label(cell),
                "configuration": label(cell),
                "status": cell["status"],
                "tokens/s": cell["tokens_per_s"],
                "low": cell.get("low"),
                "high": cell.get("high"),
                "first token (ms)": _scaled(cell.get("time_to_first_token_s"), 1000),
                "handoff (ms)": _scaled(cell.get("handoff", {}).get("seconds"), 1000),
                "handoff (MiB)": _scaled(cell.get("handoff", {}).get("bytes"), 1 / MIB),
                "latency (ms)": _scaled(cell.get("latency_s"), 1000),
                "peak (MiB)": _scaled(cell.get("peak_memory_bytes"), 1 / MIB),
                "placement": cell["placement"]["verdict"]
                if cell["mode"] != "cpu" and cell["status"] == "ok"
                else None,
                "reason": cell["reason"] and f"{cell['reason']} {cell.get('log', '')[-300:]}".strip(),
            }


def _evidence_rows(study: Study, subject: Subject) -> tuple[list[Record], list[Record]]:
    quality, placed = {}, {}
    for cell in (cell for result in subject.benchmarks for cell in measured(result)):
        name, scores = (
            study.label(cell | {"threads": None, "prefill_threads": None, "twin": False}),
            cell["quality"],
        )
        for path in ("prefill", "decode") if "decode" in scores else ():
            score = scores[path]
            quality[name, scores["depth"], path, scores["verdict"]] = {
                "configuration": name,
                "path": path,
                "depth": scores["depth"],
                "quality": scores["verdict"],
                "KL (nats)": score["kl"],
                "top-1 agreement": score["top1"],
                "perplexity": score["perplexity"],
                "perplexity ratio": score["perplexity_ratio"],
                "non-finite": score["non_finite"],
                "weights' perplexity ratio": (scores.get("weights") or {}).get("perplexity_ratio"),
                "bytes of KV per token": cell["kv_bytes_per_token"],
            }
        if cell["mode"] != "cpu":
            shares = {
                "matmuls": "matrix multiplications, by size",
                "weights": "weights",
                "kv": "KV cache",
                "ops": "operations",
                "flash_attention": "flash attention",
            }
            found = {f"share of {title}": cell["placement"][f"{key}_share"] for key, title in shares.items()}
            placed[name] = {"configuration": name, "placement": cell["placement"]["verdict"], **found}
    return list(quality.values()), list(placed.values())


def _sample_rows(subject: Subject) -> Iterator[Record]:
    runs = [(result["benchmark"], result) for result in subject.benchmarks]
    runs += [
        (name, run)
        for name in ("selection", "confirmation")
        if (run := (subject.recommendation or {}).get(name))
    ]
    for name, run in runs:
        for cell in run["cells"]:
            for process, replicate in enumerate(cell["replicates"]):
                for seconds in replicate["seconds"]:
                    yield {
                        "run": name,
                        "cell": cell["id"],
                        "process": process,
                        "tokens": cell["prompt"] + cell["output"],
                        "seconds": seconds,
                    }


def _notes(study: Study, subject: Subject) -> Iterator[Note]:
    for result in subject.benchmarks:
        for curve in break_even.curves(result):
            check = " (a check of the mechanism only)" if curve.cell["device"] == placement.LOOPBACK else ""
            yield Note(f"Break-even: {study.label(curve.cell)}{check} {curve.sentence}.")
    warnings: dict[str, list[str]] = {}
    for result in subject.benchmarks:
        for warning in result["warnings"]:
            warnings.setdefault(warning, []).append(result["benchmark"])
    yield from (Note(f"{', '.join(names)}: {warning}", warning=True) for warning, names in warnings.items())


def _subject_section(study: Study, subject: Subject) -> Section:
    name = subject.name if len(study.subjects) > 1 else ""
    quality, placed = _evidence_rows(study, subject)
    excluded = (
        {"configuration": study.label(c), "why": c["reason"]}
        for c in (subject.recommendation or {}).get("excluded", [])
    )
    blocks: list[Block] = [
        *subject_figures(study, subject),
        *_notes(study, subject),
        *_weights_blocks(subject, name),
        Table.of(
            f"quality {name}",
            _quality_title(subject),
            quality,
            kl=".4f",
            top=".1%",
            perplexity=".3f",
            bytes=",",
            weights=".3f",
            depth="d",
            non="d",
        ),
        Table.of(f"placement {name}", "What really ran on the device", placed, share=".0%"),
        Table.of(f"excluded {name}", "Ruled out of the recommendation", excluded, folded=True),
        _comparisons(
            f"comparisons {name}",
            "Every comparison",
            _comparison_rows(study, [subject], lambda *_: True),
            folded=True,
        ),
        Table.of(
            f"cells {name}",
            "Every cell",
            _cell_rows(subject),
            True,
            tokens=".1f",
            low=".1f",
            high=".1f",
            first=".0f",
            handoff=".1f",
            latency=".0f",
            peak=".0f",
        ),
        Table.of(f"samples {name}", "Raw samples", _sample_rows(subject), folded=True, seconds=".5f"),
    ]
    return Section(subject.name, blocks, folded=len(study.subjects) > 2)


def speed_section(study: Study) -> Section:
    return Section(SPEED, [], [_subject_section(study, subject) for subject in study.subjects])
