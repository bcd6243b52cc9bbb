"""`edgeproof compare`: the items of an OLD study held against those of a NEW one. It knows no kind of result."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from edgeproof.errors import EdgeproofError
from edgeproof.results.study import CompareResult, StudyResult
from edgeproof.verdicts.gate import examine
from edgeproof.verdicts.items.cell_measures import SpeedAndMemory
from edgeproof.verdicts.items.item import Identity, Item, Remark, Tolerances
from edgeproof.verdicts.outdated import job_of
from edgeproof.verdicts.study import Study

QUALITY_THRESHOLD = 0.02
ByIdentity = dict[Identity, list[Item]]
Pair = tuple[Item | None, Item | None]  # The old item and the new one. Either study may lack it.


def _by_identity(record: StudyResult) -> ByIdentity:
    found = defaultdict(list)
    for item in (part for whole in examine(Study(record)) for part in whole.parts or [whole]):
        found[item.identity or Identity.of(item.topic, suite=item.suite)].append(item)
    return found


def _grouped(identities: Iterable[Identity], round: int) -> dict[Hashable, list[Identity]]:
    groups: dict[Hashable, list[Identity]] = defaultdict(list)
    for each in identities:
        if round < len(each.rounds):
            groups[each.kind, each.without(each.rounds[round])].append(each)
    return groups


def _match(old: ByIdentity, new: ByIdentity) -> dict[Identity, Identity]:
    """The old identity for each new one that has one.

    Exact matches come first, and each later round ignores more. If several things then look alike, they are paired in
    order, but only if both studies have the same number of them.
    """
    matched = {each: each for each in new if each in old}
    for round in range(max((len(each.rounds) for each in new), default=0)):
        taken = set(matched.values())
        old_groups = _grouped((each for each in old if each not in taken), round)
        for key, group in _grouped([each for each in new if each not in matched], round).items():
            if len(group) == len(old_groups[key]):
                matched |= zip(group, old_groups[key], strict=True)
    return matched


def _questions(item: Item) -> Sequence[str]:
    return item.questions or [item.name]


def _pair_items(old: Sequence[Item], new: Sequence[Item]) -> Iterator[Pair]:
    """The items of one identity. Several new items can have one old item, which had a more general id."""
    unused = list(old)
    for item in new:
        own, *others = _questions(item)
        exact = (each for each in (*unused, *old) if _questions(each)[0] == own)
        related = (each for each in old if _questions(each)[0] in others or own in _questions(each))
        earlier = next(exact, None) or next(related, None)
        unused = [each for each in unused if each is not earlier]
        yield earlier, item
    yield from ((each, None) for each in unused)


def _pairs(old: ByIdentity, new: ByIdentity) -> list[Pair]:
    matched = _match(old, new)
    pairs = [
        pair
        for identity, items in new.items()
        for pair in _pair_items(old[matched[identity]] if identity in matched else [], items)
    ]
    taken = set(matched.values())
    return pairs + [
        (item, None) for identity, items in old.items() if identity not in taken for item in items
    ]


def _is_evidence(item: Item) -> bool:
    return not item.can_vanish and (item.outcome != "unchecked" or bool(item.measures))


def _measure_remarks(old: Item, new: Item, tolerances: Tolerances) -> Iterator[Remark]:
    for name, measure in new.measures.items():
        if name in old.measures:
            yield from measure.changes_since(old.measures[name], new.title, tolerances)


def _outcome_remark(old: Item | None, new: Item) -> Remark | None:
    if new.outcome == "fail":
        if not old and new.topic == "cause":
            return Remark("regression", f"{new.suite}: new cause {new.name}: {new.message}")
        if not old or old.outcome != "fail":
            return Remark("regression", new.line)
        return None if new.can_persist else Remark("regression", f"{new.line} (OLD failed it too)")
    if not old and new.measures and new.topic != "cause":
        return Remark("note", f"{new.title}: only NEW has this, so it is not compared")
    if not old or old.can_vanish:
        return None
    if new.outcome == "unchecked" and old.outcome != "unchecked":
        return Remark("unmatched", f"{new.title}: no longer checked: {new.message}")
    if lost := old.measures.keys() - new.measures.keys():
        return Remark("unmatched", f"{new.title}: its {min(lost)} is no longer known")
    return None


def _remarks(old: Item | None, new: Item | None, tolerances: Tolerances) -> Iterator[Remark]:
    if not new:
        assert old
        if _is_evidence(old):
            yield Remark("unmatched", f"{old.title}: OLD has this, and NEW does not")
        elif old.outcome in ("fail", "accepted"):
            yield Remark("note", f"{old.title}: only OLD has this")
        return
    of_measures = list(_measure_remarks(old, new, tolerances)) if old else []
    yield from of_measures
    outcome = _outcome_remark(old, new)
    is_said = any(remark.kind == "regression" for remark in of_measures)
    if outcome and (outcome.kind == "regression" or not is_said):
        yield outcome


def _speeds(pairs: Sequence[Pair]) -> Iterator[tuple[SpeedAndMemory, SpeedAndMemory]]:
    """The old and the new speed, wherever both have a rate on a real device."""
    for old, new in pairs:
        before, now = (item and item.measures.get("speed") for item in (old, new))
        if (
            isinstance(before, SpeedAndMemory)
            and isinstance(now, SpeedAndMemory)
            and now.test_against(before)
        ):
            yield before, now


def _has_results(items: ByIdentity) -> bool:
    return any(_is_evidence(item) and item.topic != "claim" for group in items.values() for item in group)


def compare(
    old_record: StudyResult,
    new_record: StudyResult,
    threshold: float,
    noise: float,
    quality_threshold: float = QUALITY_THRESHOLD,
    allow_changed: Sequence[str] = (),
) -> CompareResult:
    """Compares NEW with OLD. `edgeproof.compare` describes the arguments."""
    old, new = _by_identity(old_record), _by_identity(new_record)
    pairs = _pairs(old, new)
    speeds = list(_speeds(pairs))
    tests = [
        test
        for before, now in speeds
        if now.is_on_the_machine_of(before) and (test := now.test_against(before))
    ]
    tolerances = Tolerances(threshold, noise, quality_threshold, len(tests), allow_changed)

    remarks = [remark for before, now in pairs for remark in _remarks(before, now, tolerances)]
    for job in map(job_of, old_record.outdated_results):
        remarks.append(Remark("note", f"{job.name}: OLD's result was not used, because it {job.reason}"))
    if not _has_results(old):
        remarks.append(Remark("unmatched", "OLD holds nothing that was checked or measured"))

    def texts(kind: str) -> list[str]:
        return list(dict.fromkeys(remark.text for remark in remarks if remark.kind == kind))

    if not _has_results(new) and not texts("regression"):
        raise EdgeproofError("NEW holds nothing that was checked or measured, so there is nothing to judge.")
    compared = {now.identity for before, now in pairs if before and now and _is_evidence(now)}
    return CompareResult(
        passes=not texts("regression") and not texts("unmatched"),
        compared=len(compared),
        speed_cells_judged=len(tests),
        visible_slowdown=max((test.detectable_slowdown(tolerances) for test in tests), default=None),
        different_machines=len(tests) < len(speeds),
        regressions=texts("regression"),
        unmatched=texts("unmatched"),
        notes=texts("note"),
    )
