"""Disagreements gathered by cause, with how far each cause reaches."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from edgeproof.conformance.diagnosis.catalogue import Entry, catalogue
from edgeproof.conformance.diagnosis.experiment import Experiment
from edgeproof.conformance.diagnosis.laboratory import UNICODE_VERSION, CharacterSet, Trial
from edgeproof.conformance.protocol import Answer, Case, Mode, characters_of
from edgeproof.conformance.search.generator import CORPUS, ORDINARY
from edgeproof.conformance.search.unicode_inputs import swept_character
from edgeproof.conformance.tasks import TASKS
from edgeproof.results.conformance import Scope
from edgeproof.system.files import content_key
from edgeproof.system.text import code_point_name

UNKNOWN = "unknown"
LISTED_INPUTS = 10_000
SHOWN_VALUES = 3


def _some(values: list[str], total: int | None = None) -> str:
    more = (total or len(values)) - SHOWN_VALUES
    return ", ".join(values[:SHOWN_VALUES]) + f" and {more:,} more" * (more > 0)


@dataclass(eq=False)
class Group:
    """`scope` is what, beside the id, makes up the fault: nothing for a `rule`, else its `characters` or `inputs`."""

    id: str
    scope: Scope = "inputs"
    experiment: Experiment | None = None
    trials: dict[object, Trial] = field(default_factory=dict)  # One for each way in which it was seen.
    variant: str = ""  # Tells two faults under one id apart.
    facts: dict[str, dict[object, None]] = field(default_factory=dict)  # Each with all its values, in order.
    character_set: CharacterSet | None = None
    count: int = 0
    examples: dict[tuple[Mode, Case], Answer] = field(default_factory=dict)  # Shrunk, first found first.
    characters: set[str] = field(default_factory=set)
    blamed: str = ""  # The character that the input now being added is owed to.
    witnesses: dict[str, tuple[Mode, Case, Answer]] = field(
        default_factory=dict
    )  # Each character's first input.
    counts_by_character: Counter[str] = field(default_factory=Counter)
    rows_by_character: Counter[str] = field(default_factory=Counter)
    sentences: set[str] = field(default_factory=set)
    corpus_rows: int = 0
    inputs: dict[str, str] = field(default_factory=dict)  # A preview of each, by its key.
    unlisted_inputs: int = 0

    @property
    def is_symptom(self) -> bool:
        """What the candidate does is known, and why is not."""
        has_no_name = self.scope == "characters" and self.character_set is None
        return has_no_name or bool(self.experiment and self.experiment.scope == "symptom")

    def entry(self) -> Entry:
        facts = {name: _some(list(map(str, values))) for name, values in self.facts.items()}
        named = [code_point_name(each) for each in sorted(self.characters)[:SHOWN_VALUES]]
        facts["characters"] = (
            self.character_set.name if self.character_set else _some(named, len(self.characters))
        )
        id = UNKNOWN if self.id.startswith(f"{UNKNOWN}-") and self.experiment is None else self.id
        entry = catalogue()[id].filled(facts)
        if self.character_set and self.character_set.slug == UNICODE_VERSION:
            versions = catalogue()[UNICODE_VERSION]
            return entry._replace(does=f"{entry.does} {versions.does}", rule=versions.rule)
        return entry

    def part(self, characters: set[str], character_set: CharacterSet | None) -> "Group":
        """What is owed to these characters."""
        witnesses = {each: seen for each, seen in self.witnesses.items() if each in characters}
        return replace(
            self,
            witnesses=witnesses | ({"": character_set.example} if character_set else {}),
            variant=character_set.slug if character_set else "",
            character_set=character_set,
            characters=characters,
            count=max(sum(self.counts_by_character[each] for each in characters), bool(character_set)),
            corpus_rows=sum(self.rows_by_character[each] for each in characters),
            sentences={sentence for sentence in self.sentences if not characters.isdisjoint(sentence)},
            examples={
                key: answer
                for key, answer in self.examples.items()
                if not characters.isdisjoint(characters_of(key[1]))
            },
        )

    def add(self, source: str, mode: Mode, case: Case, actual: Answer, is_fixed: bool = False) -> None:
        """`source` is the generator, or the category of a case that `is_fixed` in a TSV."""
        text = characters_of(case)
        self.count += 1
        self.corpus_rows += source == CORPUS
        if source == ORDINARY:
            self.sentences.add(text)
        self.witnesses.setdefault(self.blamed, (mode, case, actual))
        if self.scope == "characters":
            self.counts_by_character[self.blamed] += 1
            self.rows_by_character[self.blamed] += source == CORPUS
            return
        if TASKS[mode.task].blames_characters:
            self.characters.update(swept_character(case) or (text if len(text) == 1 else ""))
        # The inputs that a search makes up for a rule are endless, and say no more than the rule does.
        if self.scope == "inputs" or is_fixed or source in (ORDINARY, CORPUS):
            if len(self.inputs) < LISTED_INPUTS:
                self.inputs[content_key(mode, case)] = TASKS[mode.task].show(mode, case)
            else:
                self.unlisted_inputs += 1


class Groups(dict[tuple[str, str], Group]):
    """By id and variant. Asking for a group makes it."""

    def named(self, id: str) -> Group:
        return self.setdefault((id, ""), Group(id))

    def of_unknown(self, mode: Mode, shrunk: Case) -> Group:
        return self.named(f"{UNKNOWN}-{TASKS[mode.task].shape(shrunk)}")

    def _of_trial(self, trial: Trial) -> Group:
        experiment = trial.experiment
        scope: Scope = "characters" if trial.character else "rule" if experiment.scope == "rule" else "inputs"
        key = experiment.id, content_key(trial.own_facts)[:6] if experiment.scope == "fitted" else ""
        if key not in self:
            facts = {name: {value: None} for name, value in experiment.facts.items()}
            self[key] = Group(experiment.id, scope, experiment, variant=key[1], facts=facts)
        for name, value in trial.own_facts.items():
            self[key].facts.setdefault(name, {})[value] = None
        self[key].trials.setdefault((trial.character, *trial.own_facts.values()), trial)
        self[key].characters.update(trial.character or "")
        self[key].blamed = trial.character or ""
        return self[key]

    def of_trials(self, trials: Iterable[Trial]) -> list[Group]:
        """Each trial's character counts as hit."""
        return list(map(self._of_trial, trials))


def once(groups: Iterable[Group]) -> list[Group]:
    return list(dict.fromkeys(groups))
