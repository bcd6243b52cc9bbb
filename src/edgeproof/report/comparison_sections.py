"""The sections that compare two configurations: HTP against CPU, one KV cache type against another, and the rest."""

import math
from collections.abc import Iterator

from edgeproof.config.axes import is_htp
from edgeproof.report import imported_section, preflight_section, speed_figures
from edgeproof.report.benchmarks import Benchmarks
from edgeproof.report.document import Block, Figure, Note, Section, Verdict
from edgeproof.report.pairs import CellPair, headline_pairs, pair_table, quality_phrase, speed_phrase
from edgeproof.results.bench import MeasuredCell
from edgeproof.verdicts.benchmark import has_more_threads_than_cores
from edgeproof.verdicts.study import Study
from edgeproof.wording import plural, sentence

HTP_TITLE = "HTP against CPU"
MAX_ANSWERS = 6  # Further pairs of configurations appear only in the table.


def _htp_answer(benchmarks: Benchmarks, pairs: list[CellPair]) -> str:
    first = pairs[0]
    return (
        f"{benchmarks.prefix(first.subject)}With {first.label(first.changed)} in place of the CPU, "
        f"{'; '.join(map(speed_phrase, pairs))}. {sentence(quality_phrase(first.changed))}"
    )


def _why_no_htp_was_measured(study: Study) -> str:
    """Empty if no benchmark asks for an HTP."""
    cells = (
        cell for result in study.benchmarks for cell in result.cells if is_htp(cell.configuration.device)
    )
    otherwise = "it ran mostly on the CPU, or there is no CPU cell to compare it with"
    reasons = list(dict.fromkeys(cell.reason or otherwise for cell in cells))
    return f"Not measured: {'; '.join(reasons[:3])}." if reasons else ""


def htp(benchmarks: Benchmarks) -> tuple[Section, Verdict | None]:
    """The section, and its line for the first screen if there is any evidence.

    Our own measurements come first, then imported ones, then predictions.
    """
    study, pairs = benchmarks.study, benchmarks.about("htp")
    imported, predicted = imported_section.htp_parts(study), preflight_section.parts(study)
    parts = [*imported, *predicted]
    if answers := [_htp_answer(benchmarks, group) for group in headline_pairs(pairs)[:MAX_ANSWERS]]:
        blocks: list[Block] = [
            *map(Note, answers[1:]),
            *benchmarks.ratio_figures("htp"),
            *benchmarks.figures("htp"),
            pair_table("htp against cpu", "Cells that really ran on the HTP", pairs),
            *benchmarks.notes("htp"),
        ]
        line = Verdict("measured", HTP_TITLE, answers[0], HTP_TITLE)
        return Section(HTP_TITLE, answers[0], blocks, parts), line
    why_not = _why_no_htp_was_measured(study)
    if not parts:
        return Section(HTP_TITLE, why_not), None
    answer, parts[0].answer = parts[0].answer, ""  # The first part's answer moves up to open the section.
    line = Verdict("imported" if imported else "predicted", HTP_TITLE, answer, HTP_TITLE)
    return Section(HTP_TITLE, f"{why_not} {answer}".strip(), parts=parts), line


def _kv_type(cell: MeasuredCell) -> str:
    return cell.configuration.kv.replace("f16", "F16")


def _kv_answer(benchmarks: Benchmarks, pairs: list[CellPair]) -> str:
    deepest = max(pairs, key=lambda pair: pair.changed.work.depth)
    base, changed = deepest.base, deepest.changed
    setting = deepest.label(changed, without=["kv"])
    where = "on the CPU" if setting == "CPU" else f"on {setting}"
    size = changed.kv_bytes_per_token / base.kv_bytes_per_token
    return (
        f"{benchmarks.prefix(deepest.subject)}With {_kv_type(changed)} in place of {_kv_type(base)} {where}, "
        f"{'; '.join(map(speed_phrase, pairs))}. The cache is {size:.0%} of its size with {_kv_type(base)}, which "
        f"changes peak memory at depth {changed.work.depth} by {deepest.memory_change_mib:+z.0f} MiB. "
        f"{sentence(quality_phrase(changed))}"
    )


def _kv_figures(benchmarks: Benchmarks, pairs: list[CellPair]) -> Iterator[Figure]:
    yield speed_figures.ratios_against_depth(pairs) or speed_figures.ratios(benchmarks.palette, pairs)
    if groups := headline_pairs(pairs):
        first = groups[0][0]
        yield from speed_figures.trade_off(benchmarks.palette, [first.base, first.changed], first.result)


def kv_cache(benchmarks: Benchmarks) -> Section:
    """One KV cache type against another: speed, memory and quality together."""
    pairs = benchmarks.about("kv")
    if not pairs:
        return Section("KV cache")
    first_type, *other_types = dict.fromkeys(
        _kv_type(cell) for pair in pairs for cell in (pair.base, pair.changed)
    )
    answers = [_kv_answer(benchmarks, group) for group in headline_pairs(pairs)[:MAX_ANSWERS]]
    if not answers:
        answers = [
            "No answer: the types were compared only on rpc-loopback, or in cells that ran mostly on the CPU."
        ]
    blocks: list[Block] = [
        *map(Note, answers[1:]),
        *(
            benchmarks.titled(drawn[0].subject, figure)
            for drawn in benchmarks.to_draw("kv")
            for figure in _kv_figures(benchmarks, drawn)
        ),
        *benchmarks.figures("kv"),
        pair_table("kv cache", "What a smaller cache saves and costs", pairs),
        *benchmarks.notes("kv"),
    ]
    return Section(f"KV cache: {first_type} against {', '.join(other_types)}", answers[0], blocks)


def _is_clear_difference(pair: CellPair) -> bool:
    """Timings on rpc-loopback, or with more threads than cores, say nothing about real use."""
    has_too_many_threads = any(
        has_more_threads_than_cores(cell, pair.subject.machine.cores) for cell in (pair.base, pair.changed)
    )
    return (
        pair.ran_on_real_devices and not has_too_many_threads and pair.speed.verdict in ("faster", "slower")
    )


def _settings_answer(benchmarks: Benchmarks, pairs: list[CellPair]) -> str:
    if not pairs:
        return ""
    clear = list(filter(_is_clear_difference, pairs))
    count = f"Of {plural(len(pairs), 'comparison')}, {len(clear) or 'none'} found a clear difference that applies to real use."
    if not clear:
        return count
    largest = max(clear, key=lambda pair: abs(math.log(pair.speed.ratio)))
    contrast = benchmarks.prefix(largest.subject) + largest.label.contrast(largest.changed, largest.base)
    return f"{count} The largest is {contrast}: {speed_phrase(largest)}."


def other_settings(benchmarks: Benchmarks) -> Section:
    """The comparisons that have no section of their own: threads, flash attention, weights, builds and so on."""
    pairs = benchmarks.about("other")
    blocks: list[Block] = [
        *benchmarks.ratio_figures("other"),
        *benchmarks.figures("other"),
        pair_table("other settings", "Each change of one setting", pairs),
        *benchmarks.notes("other"),
    ]
    return Section("Other settings", _settings_answer(benchmarks, pairs), blocks)
