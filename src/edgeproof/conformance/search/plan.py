"""What a hunt planned to try, and what became of those inputs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from edgeproof.conformance.search.generators import Generator
from edgeproof.conformance.search.schedule import Schedule
from edgeproof.conformance.search.searcher import MismatchSearcher
from edgeproof.results.conformance import HuntPlan, InputCounts

_OUTCOMES = ("tried", "refused", "skipped")


def _sum(parts: Sequence[InputCounts], fields: Iterable[str], **others: int) -> InputCounts:
    return InputCounts(**{field: sum(getattr(part, field) for part in parts) for field in fields}, **others)


def plan_record(
    available: Sequence[Generator],
    chosen: Sequence[Generator],
    schedule: Schedule,
    searcher: MismatchSearcher,
) -> HuntPlan:
    by_name, ordinary = defaultdict(list), []
    for generator in chosen:
        counts = InputCounts(
            planned=schedule.planned(generator),
            tried=searcher.tried[generator],
            refused=searcher.refused[generator],
            skipped=searcher.skipped[generator],
            in_other_shards=schedule.in_other_shards[generator],
        )
        by_name[generator.name].append(counts)
        if generator.is_ordinary:
            ordinary.append(counts)
    return HuntPlan(
        generators={name: _sum(parts, InputCounts.model_fields) for name, parts in by_name.items()},
        ordinary_text=_sum(ordinary, InputCounts.model_fields),
        not_chosen=list(dict.fromkeys(each.name for each in available if each.name not in by_name)),
        stopped_by=searcher.stopped_by,
        asked_twice=searcher.asked_twice,
    )


def merged_plan(plans: Sequence[HuntPlan]) -> HuntPlan:
    """From the plans of all the shards of one hunt."""

    def merged(parts: Sequence[InputCounts]) -> InputCounts:
        return _sum(parts, _OUTCOMES, planned=parts[0].planned, in_other_shards=0)

    return plans[0].replace(
        generators={name: merged([plan.generators[name] for plan in plans]) for name in plans[0].generators},
        ordinary_text=merged([plan.ordinary_text for plan in plans]),
        stopped_by=next((plan.stopped_by for plan in plans if plan.stopped_by), None),
        asked_twice=sum(plan.asked_twice for plan in plans),
    )
