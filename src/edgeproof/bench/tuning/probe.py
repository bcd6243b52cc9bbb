"""A short timing of one configuration on the workload."""

import math
from dataclasses import replace
from statistics import fmean, median, variance

from edgeproof.bench import replicate
from edgeproof.bench.deployment import Deployment
from edgeproof.bench.plan import Cell
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import Workload
from edgeproof.results.advice import Probe
from edgeproof.system.files import Json

LEAST_OUTPUT, WARM_UP_PROMPT = 16, 32


def _scatter(timed: list[Json], phases: list[str]) -> float:
    return math.sqrt(fmean(variance(math.log(block[phase]) for block in timed) for phase in phases))


def probe(
    deployment: Deployment, workload: Workload, configuration: Configuration, blocks: int, at_s: float
) -> Probe:
    """The whole prompt, since the micro-batch and the cache's type act on its length, and a part of the output."""
    whole = workload.work
    work = replace(whole, output=min(whole.output, max(LEAST_OUTPUT, whole.output // 4)))
    scale = (whole.output - 1) / max(work.output - 1, 1)
    with deployment.start(configuration, max(workload.context, whole.context)) as runner:
        runner.ask(replace(work, prompt=min(work.prompt, WARM_UP_PROMPT), output=min(work.output, 2)).command)
        timed = [replicate.time_block(runner, Cell(configuration, work), 0) for _ in range(blocks)]
        return Probe(
            configuration=configuration,
            at_s=at_s,
            blocks=blocks,
            load_s=runner.greeting["load_s"],
            prefill_s=median(block["prefill_s"] for block in timed),
            rest_s=median(block["handoff_s"] + scale * block["decode_s"] for block in timed),
            scatter=_scatter(timed, ["prefill_s", *["decode_s"] * (work.output > 1)]) if blocks > 1 else None,
            peak_bytes=runner.ask("memory")["peak_bytes"],
        )
