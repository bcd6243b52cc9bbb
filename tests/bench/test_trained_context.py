"""Nothing is recommended or predicted for more context than a model was trained on."""

import pytest
from support import LENIENT, QUICK, edgeproof, write_params, write_tiny_llama

import edgeproof as api
from edgeproof.config.schema import Workload
from edgeproof.jobs.tune import why_too_long
from edgeproof.models.convert import convert
from edgeproof.pipeline.new_study import model_params


@pytest.fixture(scope="module")
def short_folder(tmp_path_factory):
    return write_tiny_llama(tmp_path_factory.mktemp("short"), max_position_embeddings=200)


@pytest.fixture(scope="module")
def short(short_folder):
    convert(str(short_folder), path := short_folder.parent / "short.gguf")
    return path


@pytest.mark.parametrize(
    ("sizes", "asked"), [({"prompt": 8, "context": 20000}, "20,000"), ({"prompt": 199}, "203")]
)
def test_tune_refuses_and_names_both_numbers(short, sizes, asked):
    with pytest.raises(api.EdgeproofError, match=f"{asked} tokens, and short.gguf was trained on 200"):
        api.tune(short, output=4, **sizes)


def test_a_request_that_just_fits_may_have_its_context_rounded_up(short):
    assert why_too_long(Workload(prompt_tokens=196, output_tokens=4, context=256), [short]) is None


def test_a_study_refuses_before_any_work_and_still_opens(short, tmp_path):
    workload = {"prompt_tokens": 8, "output_tokens": 4, "context": 20000}
    write_params(tmp_path, models={"m": {"source": short}}, benchmarks={"b": QUICK}, workload=workload)
    done = edgeproof("run", cwd=tmp_path, status=2)
    assert "20,000 tokens, and short.gguf was trained on 200" in done.stdout + done.stderr
    assert not list(tmp_path.glob("data/results/*/*/*.json"))
    assert "was trained on 200" in edgeproof("gate", tmp_path, status=1).stdout


def test_a_new_study_asks_for_no_more_than_its_model_holds(tmp_path):
    convert(str(write_tiny_llama(tmp_path / "m", max_position_embeddings=1024)), tmp_path / "m.gguf")
    assert "context: 1024\n" in model_params(tmp_path, str(tmp_path / "m.gguf"), None)


def test_preflight_cuts_its_defaults_and_refuses_what_was_asked_for(short):
    predicted = api.preflight(short, kv="f16")
    assert (predicted.context, predicted.prompt, predicted.cells[0].status) == (200, 200, "ok")
    for option in ("context", "prompt"):
        with pytest.raises(api.EdgeproofError, match=f"{option} is 300 tokens, .* trained on 200"):
            api.preflight(short, **{option: 300})


def test_bench_and_upgrade_time_nothing_past_it(tiny, short):
    deep = QUICK | {"depth": 300, "quality": False}
    (cell,) = api.bench(short, **deep).cells
    assert cell.status == "unavailable" and "and the model has 200" in cell.reason
    upgraded = api.upgrade(tiny, short, **deep | LENIENT)
    assert not upgraded.comparisons and upgraded.faults


def test_the_engines_default_context_is_at_most_the_trained_one(short):
    with api.Engine(short, mode="cpu") as engine, pytest.raises(api.EdgeproofError, match="context of 200"):
        engine.generate_raw("a b " * 100, 1)
