"""Decides which section shows each benchmark's figures and warnings, so that each is shown once."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from edgeproof.report import break_even, speed_figures
from edgeproof.report.decisions import decide
from edgeproof.report.document import Figure, Note
from edgeproof.report.figures import Palette
from edgeproof.report.pairs import CellPair, Topic, pairs_of
from edgeproof.results.bench import BenchResult
from edgeproof.verdicts.features import feature_warnings
from edgeproof.verdicts.study import Study, Subject
from edgeproof.wording import first_few

MAX_SUBJECTS_DRAWN = 4


class Benchmarks:
    """A study's benchmarks, sorted by topic.

    A benchmark belongs to the first topic for which it has a pair of cells. Its topic is None if it has no pairs.
    """

    def __init__(self, study: Study) -> None:
        self.study, self.pairs = study, pairs_of(study)
        self.decisions = decide(study, self.pairs)
        cells = (cell for result in study.benchmarks for cell in result.measured)
        self.palette = Palette(study.label, (cell.configuration for cell in cells))
        topics = defaultdict(set)
        for pair in self.pairs:
            topics[id(pair.result)].add(pair.topic)
        self._by_topic: dict[Topic | None, list[tuple[Subject, BenchResult]]] = defaultdict(list)
        for subject in study.subjects:
            for result in subject.benchmarks:
                first_topic = next((topic for topic in get_args(Topic) if topic in topics[id(result)]), None)
                self._by_topic[first_topic].append((subject, result))

    def about(self, topic: Topic) -> list[CellPair]:
        return [pair for pair in self.pairs if pair.topic == topic]

    def decision_notes(self, topic: Topic) -> list[Note]:
        return [
            Note(self.prefix(each.subject) + each.text, anchor=each.anchor)
            for each in self.decisions
            if each.topic == topic
        ]

    def prefix(self, subject: Subject) -> str:
        """The subject's name, to go before a sentence or a title. Empty if the study has only one subject."""
        return f"{subject.name}: " if len(self.study.subjects) > 1 else ""

    def to_draw(self, topic: Topic) -> list[list[CellPair]]:
        """The pairs of each of the first few subjects, without those that fell back to the CPU."""
        by_subject = defaultdict(list)
        for pair in self.about(topic):
            if pair.ran_as_asked:
                by_subject[pair.subject.name].append(pair)
        return list(by_subject.values())[:MAX_SUBJECTS_DRAWN]

    def titled(self, subject: Subject, figure: Figure) -> Figure:
        figure.title = self.prefix(subject) + figure.title
        return figure

    def ratio_figures(self, topic: Topic) -> list[Figure]:
        return [
            self.titled(pairs[0].subject, speed_figures.ratios(self.palette, pairs))
            for pairs in self.to_draw(topic)
        ]

    def figures(self, topic: Topic | None) -> Iterator[Figure]:
        """The figures of each benchmark that belongs to the topic."""
        subjects = list(dict.fromkeys(subject.name for subject, _ in self._by_topic[topic]))
        for subject, result in self._by_topic[topic]:
            if subject.name in subjects[:MAX_SUBJECTS_DRAWN]:
                for figure in speed_figures.of_benchmark(self.palette, result):
                    yield self.titled(subject, figure)

    def notes(self, topic: Topic | None) -> Iterator[Note]:
        """Their break-even points and warnings. A warning that several benchmarks share appears once."""
        names_by_warning = defaultdict(list)
        for subject, result in self._by_topic[topic]:
            for curve in break_even.curves(result):
                yield Note(
                    f"{self.prefix(subject)}Break-even: {self.study.label(curve.cell)} {curve.phrase}."
                )
            for warning in [*feature_warnings(result), *result.warnings]:
                names_by_warning[warning].append(self.prefix(subject) + result.benchmark)
        for warning, names in names_by_warning.items():
            yield Note(f"{first_few(names, 5)}: {warning}", warning=True)
