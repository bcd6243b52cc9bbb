"""What to ship: each recommendation and each upgrade, with the race or run that its figures come from."""

from collections.abc import Iterator

from edgeproof.report import speed_figures
from edgeproof.report.benchmarks import Benchmarks
from edgeproof.report.document import Block, Listing, Note, Section, Table, Verdict
from edgeproof.report.pairs import pair_table
from edgeproof.report.subjects import by_subject, engine_file_name, table_suffix
from edgeproof.results.bench import BenchResult, MeasuredCell, RecommendResult, Run
from edgeproof.system.files import MIB
from edgeproof.verdicts.items.recommendation import advice_status
from edgeproof.verdicts.quality import quality_fault
from edgeproof.verdicts.study import Study, Subject
from edgeproof.verdicts.upgrade import upgrade_summary
from edgeproof.wording import advice as wording
from edgeproof.wording import sentence
from edgeproof.wording.labels import Labeller

TITLE = "What to ship"
MOST_TRADE_OFFS, MOST_TIES = 2, 3


def _why_it_won(advice: RecommendResult) -> str:
    if not advice.from_benchmarks:
        return f"{wording.gain(advice)} {wording.confirmation(advice)}"
    candidates = {each.configuration for each in advice.candidates}
    passing = len(candidates - {each.configuration for each in advice.excluded})
    if passing == 1:
        rank = "The only one that passes"
    elif advice.won_on_quality:
        rank = f"The best output among the fastest of {passing} that pass"
    else:
        rank = f"The fastest of {passing} that pass"
    if advice.confirmed:
        return f"{rank} quality and placement, confirmed in a fresh run."
    return f"{rank} quality and placement. {wording.confirmation(advice)}"


def _caveats(advice: RecommendResult, winner: MeasuredCell) -> str:
    text = _why_it_won(advice)
    text += f" But {fault}." if (fault := quality_fault(winner)) else wording.weights_cost(winner)
    if advice.ties:
        label = Labeller([winner, *advice.ties])
        text += f" Not clearly ahead of: {'; '.join(map(label, advice.ties[:MOST_TIES]))}."
    return text


def _advice_verdict(subject: Subject, advice: RecommendResult) -> Verdict:
    if not (winner := advice.winner):
        return Verdict("nothing to ship", subject.name, wording.why_nothing(advice))
    detail = (
        f"{wording.cost(advice)} {_caveats(advice, winner)} Its settings are in {engine_file_name(subject)}."
    )
    return Verdict(advice_status(advice), f"{subject.name}: {wording.whole_label(winner)}", detail)


def _upgrade_verdict(subject: Subject, result: BenchResult) -> Verdict:
    found = result.faults
    sentences = [upgrade_summary(result, bool(found)), *map(sentence, found[:2])]
    return Verdict("fail" if found else "pass", f"{subject.name}: {result.benchmark}", " ".join(sentences))


def _upgrade_verdicts(study: Study) -> list[Verdict]:
    return [
        _upgrade_verdict(subject, each)
        for subject in study.subjects
        for each in subject.benchmarks
        if each.upgrade
    ]


def verdicts(study: Study) -> list[Verdict]:
    advised = [_advice_verdict(each, each.recommendation) for each in study.subjects if each.recommendation]
    return advised + _upgrade_verdicts(study)


def _trade_offs(race: Run, winner: MeasuredCell) -> Iterator[str]:
    """For each rival that is faster in one phase, a sentence on why the winner still wins."""
    own = next((cell for cell in race.measured if cell.configuration == winner.configuration), None)
    if not own:
        return
    label = Labeller(race.cells)
    for rival in speed_figures.drawable(race):
        prefill = (rival.time_to_first_token_s or 0) - (own.time_to_first_token_s or 0)
        decode = (rival.decode_s or 0) - (own.decode_s or 0)
        (lost, behind), (saved, ahead) = sorted([(prefill, "prefill"), (decode, "decode")])
        if -lost >= 0.005 and saved > -lost:
            yield (
                f"Against {label(rival)}, it wins through {ahead}: it saves {saved:.2f} s there, "
                f"and loses {-lost:.2f} s in {behind}."
            )


def _race_table(name: str, title: str, race: Run, winner: MeasuredCell, folded: bool) -> Table:
    def label(cell: MeasuredCell) -> str:
        text = wording.whole_label(cell)
        return f"{text} (winner)" if cell.configuration == winner.configuration else text

    rows = (
        {
            "configuration": label(cell),
            "request (s)": cell.latency_s,
            "first token (s)": cell.time_to_first_token_s,
            "load (s)": cell.load_s,
            "first request (s)": cell.first_request_s,
            "peak (MiB)": cell.peak_memory_bytes / MIB,
            "quality": cell.quality.verdict,
        }
        for cell in sorted(race.measured, key=lambda cell: -cell.tokens_per_s)
    )
    return Table.of(name, title, rows, folded, request=".2f", first=".2f", load=".2f", peak=".0f")


def _winner_blocks(benchmarks: Benchmarks, subject: Subject, advice: RecommendResult) -> Iterator[Block]:
    winner, name = advice.winner, table_suffix(benchmarks.study, subject)
    assert winner
    fresh, title = advice.confirmation, "The fresh run"
    assert fresh, "the winner comes from it"
    raced = sorted(speed_figures.drawable(fresh), key=lambda cell: -cell.tokens_per_s)
    yield from speed_figures.requests(benchmarks.palette, title, raced, advice)
    yield from speed_figures.trade_off(benchmarks.palette, raced, advice)
    yield _race_table(f"fresh run {name}", title, fresh, winner, folded=False)
    yield Note(" ".join(filter(None, [_caveats(advice, winner), wording.starting(winner)])))
    if trade_offs := list(_trade_offs(advice.first_race, winner))[:MOST_TRADE_OFFS]:
        yield Note(
            " ".join(["The first race shows why.", *trade_offs] if advice.selection.cells else trade_offs)
        )
    if advice.search.probes:
        yield Note(" ".join([*wording.other_choices(advice), wording.effort(advice)]))
    yield from (Note(f"{title}: {warning}", warning=True) for warning in fresh.warnings)
    if advice.engine_file:
        yield Listing(
            f"For our engine: {engine_file_name(subject)}", advice.engine_file, engine_file_name(subject)
        )
    if advice.flags:
        yield from (
            Listing(f"For {program}", text) for program, text in wording.commands(advice.flags).items()
        )
        yield from map(Note, advice.flags.notes)
    if advice.selection.cells:
        title = "The first race, which chose the configurations for the fresh run"
        yield _race_table(f"first race {name}", title, advice.selection, winner, folded=True)


def _subject_section(benchmarks: Benchmarks, subject: Subject) -> Section | None:
    if not (advice := subject.recommendation):
        return None
    study = benchmarks.study
    excluded = ({"configuration": study.label(c.configuration), "why": c.reason} for c in advice.excluded)
    ruled_out = Table.of(
        f"excluded {table_suffix(study, subject)}", "Ruled out", excluded, folded=bool(advice.winner)
    )
    if not advice.winner:
        return Section(
            subject.name,
            f"Nothing can be shipped for {subject.name}. {wording.why_nothing(advice)}",
            [ruled_out],
        )
    opening = "ship" if advice_status(advice) == "ship" else "the unconfirmed choice is"
    answer = f"For {subject.name}, {opening} {wording.whole_label(advice.winner)}. {wording.cost(advice)}"
    return Section(subject.name, answer, [*_winner_blocks(benchmarks, subject, advice), ruled_out])


def section(benchmarks: Benchmarks) -> Section:
    found = by_subject(TITLE, benchmarks.study, lambda subject: _subject_section(benchmarks, subject))
    upgrades = [f"{each.subject}: {each.detail}" for each in _upgrade_verdicts(benchmarks.study)]
    if upgrades and not found.answer:
        found.answer = upgrades.pop(0)
    found.blocks += [
        *map(Note, upgrades),
        *benchmarks.ratio_figures("upgrade"),
        *benchmarks.figures("upgrade"),
        pair_table("upgrades", "The new side against the old", benchmarks.about("upgrade")),
        *benchmarks.notes("upgrade"),
    ]
    return found
