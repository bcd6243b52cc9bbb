"""The report's section on results that other tools measured elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from statistics import median

from edgeproof.report import figures
from edgeproof.report.document import Block, Figure, Note, Section, Table
from edgeproof.results.imported import ImportedCell, ImportedComparison, ImportResult
from edgeproof.verdicts.study import Study
from edgeproof.wording.labels import Labeller, work_label

TITLE = "Measured elsewhere"
MOST_ROWS, MOST_COLUMNS, MOST_FIGURES = 24, 9, 4
Pairs = list[tuple[ImportedComparison, ImportedCell, ImportedCell]]


def _against_cpu(result: ImportResult) -> dict[str, Pairs]:
    """By device, the HTP first."""
    by_device = defaultdict(list)
    for comparison, a, b in result.compared():
        if comparison.kind == "mode":
            by_device[b.configuration.device].append((comparison, a, b))
    return dict(sorted(by_device.items(), key=lambda item: not item[0].startswith("HTP")))


def _findings(device: str, pairs: Pairs) -> Iterator[str]:
    verdicts: Counter[str] = Counter({b.source.index: b.placement.verdict for _, _, b in pairs}.values())
    meanings = {
        "accelerated": f"had at least half of their weights on {device}",
        "partial": "had under half",
        "cpu": "had under 5%, so they count as the CPU's",
        "unknown": "give no evidence of where they ran",
    }
    counts = "; ".join(
        f"{verdicts[verdict]} {meaning}" for verdict, meaning in meanings.items() if verdicts[verdict]
    )
    yield f"Of {verdicts.total()} runs that asked for {device}, {counts}."
    if verdicts.total() > verdicts["unknown"]:
        yield "Each share is a lower bound: buffer sizes count the embedding table, which always stays with the CPU."
    for phase in ("prefill", "decode"):
        if ratios := [c.ratio for c, _, _ in pairs if c.work.phase == phase and c.placed_as_asked]:
            yield (
                f"Where it was used, {phase} ran at a median {median(ratios):.2f}× the CPU's speed "
                f"({min(ratios):.2f} to {max(ratios):.2f}), ahead in {sum(r > 1 for r in ratios)} of {len(ratios)}."
            )


def _matrix(device: str, work: str, pairs: Pairs, result: ImportResult) -> Figure:
    label = Labeller(b for _, _, b in pairs)
    by_weights = len(
        {(b.model, b.configuration.weights) for _, _, b in pairs if b.configuration.weights}
    ) == len(pairs)
    cells = {}
    for comparison, _, b in pairs:
        ratio, verdict = comparison.ratio, b.placement.verdict
        text = f"{ratio:.{2 if ratio < 0.995 else 1}f}".removeprefix("0")
        shown = (
            (text, figures.ratio_colour(ratio))
            if verdict == "accelerated"
            else (text + {"partial": "*", "unknown": "?"}.get(verdict, ""), figures.GREY)
        )
        cells[b.model, str(b.configuration.weights) if by_weights else label(b).partition(", ")[2]] = shown
    rows = sorted({row for row, _ in cells})[:MOST_ROWS]
    earned = Counter(column for (_, column), (_, colour) in cells.items() if colour != figures.GREY)
    columns = sorted({column for _, column in cells}, key=lambda column: (-earned[column], column))[
        :MOST_COLUMNS
    ]
    drawn = {key: value for key, value in cells.items() if key[0] in rows and key[1] in columns}
    caption = (
        f"Blue is faster than the CPU, orange slower. Grey is not a result for {device}: under 5% of the weights were on it, "
        "or under half (*), or nothing shows where they were (?). Each figure is one run, so none has an interval."
    )
    caption += " The table below has the rest." if len(drawn) < len(pairs) else ""
    svg = figures.matrix(rows, columns, drawn, "speed over CPU's (×)")
    return Figure(f"{device} against CPU: {work}", svg, caption, [result])


def _device_blocks(device: str, pairs: Pairs, result: ImportResult) -> list[Block]:
    by_work = defaultdict(list)
    for pair in pairs:
        by_work[work_label(pair[0].work)].append(pair)
    drawn = [_matrix(device, work, some, result) for work, some in list(by_work.items())[:MOST_FIGURES]]
    notes = [Note(" ".join(_findings(device, pairs)))]
    if any(a.configuration.flash_attn != b.configuration.flash_attn for _, a, b in pairs):
        notes.append(Note(f"Flash attention was set differently on {device} and on the CPU.", warning=True))
    return [*notes, *drawn]


def _file_section(result: ImportResult, folded: bool) -> Section:
    name, label = PurePath(result.source).name, Labeller(result.cells)
    machines = ", ".join(dict.fromkeys(cell.machine or "an unnamed machine" for cell in result.cells))
    blocks: list[Block] = [Note(f"Measured by {result.tool} on {machines}. Compared only within this file.")]
    devices = [
        (device, _device_blocks(device, pairs, result)) for device, pairs in _against_cpu(result).items()
    ]
    blocks += devices[0][1] if devices else []
    ratios = (
        {
            "model": b.model,
            "work": work_label(b.work),
            "this": label(b),
            "over that": label(a),
            "ratio": c.ratio,
            "placement": b.placement.verdict if b.configuration.mode != "cpu" else None,
        }
        for c, a, b in result.compared()
    )
    cells = (
        {
            "run": cell.source.index,
            "model": cell.model,
            "configuration": label(cell),
            "work": work_label(cell.work),
            "tokens/s": cell.tokens_per_s,
            "placement": cell.placement.verdict,
            "share of weights on device, at least": cell.placement.weights_share,
            "machine": cell.machine,
            "reason": cell.reason,
        }
        for cell in result.cells
    )
    blocks.append(
        Table.of(
            f"imported ratios {name}", "Ratios within the file", ratios, folded=bool(devices), ratio=".2f"
        )
    )
    blocks.append(
        Table.of(
            f"imported cells {name}",
            "Every imported cell",
            cells,
            folded=bool(result.comparisons),
            tokens=".1f",
            share=".0%",
        )
    )
    return Section(
        name,
        blocks,
        [Section(f"{device} against CPU", more, folded=True) for device, more in devices[1:]],
        folded,
    )


def section(study: Study) -> Section:
    return Section(TITLE, [], [_file_section(result, len(study.imports) > 3) for result in study.imports])
