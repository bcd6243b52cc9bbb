"""When timing stops and who wins. Real runners start and load; only the blocks' times and the clock are scripted."""

import random

import pytest
from support import LENIENT, QUICK

from edgeproof.bench import recommend as racing
from edgeproof.bench import replicate, timing
from edgeproof.bench.benchmark import run_benchmark
from edgeproof.bench.deployment import deploy
from edgeproof.bench.recommend import recommend
from edgeproof.config.schema import Benchmark, Quality, TargetSettings, Workload
from edgeproof.llama.native import Build
from edgeproof.models.convert import convert
from edgeproof.verdicts.choice import choose
from edgeproof.wording.notices import warnings
from edgeproof.wording.stored import worded

WORKLOAD = Workload(prompt_tokens=8, output_tokens=2, context=64, seconds=0)
LOOSE = Quality(**LENIENT, max_kl=9, min_top1=0, max_perplexity_ratio=9)


@pytest.fixture(scope="module")
def models(tiny, tiny_folder, tmp_path_factory):
    paths = {weights: tmp_path_factory.mktemp("weights") / f"{weights}.gguf" for weights in ("q8_0", "q4_0")}
    for weights, path in paths.items():
        convert(str(tiny_folder), path, weights)
    return {"f16": tiny, **paths}


@pytest.fixture
def script(monkeypatch):
    """Takes a function from a cell and the number of its race to its seconds."""
    clock, races, rng = [0.0], [], random.Random(0)
    monkeypatch.setattr(timing, "monotonic", lambda: clock[0])
    monkeypatch.setattr(
        racing, "time_cells", lambda *arguments: (races.append(1), timing.time_cells(*arguments))
    )

    def install(seconds_of, noise=0.002):
        def block(_runner, cell, _depth):
            seconds = seconds_of(cell, len(races) - 1) * rng.lognormvariate(0, noise)
            clock[0] += seconds
            return {"seconds": seconds, "prefill_s": seconds / 2, "decode_s": seconds / 2}

        monkeypatch.setattr(replicate, "time_block", block)

    return install


@pytest.mark.parametrize(
    ("noise", "seconds", "stopped", "replicates"),
    [(0.002, 1000, "precision", [7]), (0.3, 80, "time", range(8, 11)), (0.002, 1, "time", [4])],
)
def test_timing_stops_when_precise_or_out_of_time(tiny, script, noise, seconds, stopped, replicates):
    script(lambda cell, _race: 1.0, noise)  # So a replicate of two cells takes about 8 s.
    with deploy(TargetSettings(), {"f16": tiny}, {"installed": Build()}) as deployment:
        benchmark = Benchmark(**QUICK | {"kv": "f16,q8_0", "seconds": seconds})
        result = run_benchmark(deployment, benchmark, Quality(tokens=0))
    (group,), (comparison,) = result["groups"].values(), result["comparisons"]
    assert group["stopped"] == stopped and comparison["replicates"] in replicates
    assert any("Time ran out" in warning for warning in warnings(result)) == (stopped == "time")


@pytest.fixture(scope="module")
def cells(models):
    with deploy(TargetSettings(), models, {"installed": Build()}) as deployment:
        return run_benchmark(deployment, Benchmark(**QUICK), LOOSE).cells


def raced(models, cells, script, *races):
    script(lambda cell, race: races[min(race, len(races) - 1)][cell.configuration.weights])
    with deploy(TargetSettings(), models, {"installed": Build()}) as deployment:
        return recommend(deployment, WORKLOAD, cells)


def outcome(advice):
    return advice["winner"]["weights"], [tie["weights"] for tie in advice["ties"]], advice["confirmed"]


def test_a_clear_winner_wins_whatever_its_quality(models, cells, script):
    advice = raced(models, cells, script, {"f16": 2, "q8_0": 1.3, "q4_0": 1})
    assert outcome(advice) == ("q4_0", [], True) and not advice["won_on_quality"]


def test_a_tie_in_speed_goes_to_the_better_quality(models, cells, script):
    advice = raced(models, cells, script, {"f16": 2, "q8_0": 1.02, "q4_0": 1})
    assert outcome(advice) == ("q8_0", ["q4_0"], True) and advice["won_on_quality"]
    assert "model=q8_0.gguf" in worded(advice)["engine_file"]
    strict = WORKLOAD.model_copy(update={"margin": 0.001})
    assert choose(advice, strict, cells)["winner"]["weights"] == "q4_0"


def test_a_winner_that_a_fresh_run_overturns_is_not_confirmed(models, cells, script):
    advice = raced(models, cells, script, {"f16": 2, "q8_0": 1.2, "q4_0": 1}, {"q8_0": 1, "q4_0": 1.5})
    assert outcome(advice) == ("q8_0", [], False)


def test_stored_races_decide_again_only_for_those_that_ran(models, cells, script):
    failing = cells[2].replace(quality=cells[2].quality.replace(verdict="fail", reason="x"))
    advice = raced(models, [*cells[:2], failing], script, {"f16": 2, "q8_0": 1})
    assert outcome(advice) == ("q8_0", [], True) and choose(advice, WORKLOAD, cells) is None
    assert (
        choose(advice, WORKLOAD.model_copy(update={"memory_mb": 1}), [*cells[:2], failing])["winner"] is None
    )
