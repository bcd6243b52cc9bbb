"""Predictions by llama.cpp's own Hexagon backend, over our stand-in driver."""

import pytest
from llama_tools import run_tool
from support import edgeproof, load

import edgeproof as api
from edgeproof.bench.preflight import _from_failure
from edgeproof.bench.runner import RunnerFailed
from edgeproof.config.axes import Configuration
from edgeproof.models.quantize import quantize

MIB = 2**20


@pytest.mark.slow
def test_smollm2(smol, tmp_path):
    arguments = ("--kv", "f16,q4_0", "--device-layers", "5,all", "--json", tmp_path / "out.json")
    output = edgeproof("preflight", smol, *arguments, status=1).stdout
    five_layers, all_layers, _, quantized = cells = load(tmp_path / "out.json")["cells"]
    assert "no phone has confirmed" in output and [cell["tokens_per_s"] for cell in cells] == [None] * 4

    assert (
        all_layers["status"],
        all_layers["placement"]["verdict"],
        all_layers["placement"]["matmuls_share"],
    ) == (
        "ok",
        "accelerated",
        1,
    )
    assert all_layers["placement"]["buffers"]["prefill"]["matmuls"] == {"HTP0": 211}
    assert (
        all_layers["fallbacks"] == []
        and all_layers["decode"]["handovers"] == 0 < five_layers["decode"]["handovers"]
    )
    assert 85 * MIB < all_layers["device_bytes"] < 160 * MIB and 28 * MIB < all_layers["cpu_bytes"] < 60 * MIB
    cache = 256 * 30 * 2 * 192 * 2  # Tokens, layers, K and V, their width, and F16's bytes for each value.
    assert all_layers["handoff_bytes"] == pytest.approx(cache, rel=0.01)

    assert five_layers["placement"]["buffers"]["prefill"]["matmuls"]["HTP0"] == 29
    assert (
        five_layers["placement"]["verdict"] == "partial"
        and five_layers["device_bytes"] < all_layers["device_bytes"]
    )
    assert {each["cause"] for each in five_layers["fallbacks"]} == {"not offloaded"}

    assert quantized["status"] == "failed" and quantized["placement"]["verdict"] == "unknown"
    assert (
        quantized["reason"]
        == "it would abort: the q4_0 KV cache lies on HTP0, which cannot run SET_ROWS on it"
    )
    edgeproof("report", tmp_path / "out.json", "-o", tmp_path / "report")
    assert quantized["reason"] in (tmp_path / "report/index.html").read_text()


def test_a_weight_type_that_the_htp_refuses_is_named(tmp_path):
    run_tool("test-llama-archs", "-a", "^qwen3$", "-s", 1, "-o", tmp_path)
    quantize(next(tmp_path.glob("*.gguf")), tmp_path / "iq4_xs.gguf", "iq4_xs")
    (cell,) = api.preflight(tmp_path / "iq4_xs.gguf", kv="f16", arch=73, context=256).cells
    assert cell.decode.matmuls_share < 0.9 and cell.decode.handovers > 2
    assert {(each.cause, each.type) for each in cell.fallbacks if each.op == "MUL_MAT"} == {
        ("type", "iq4_xs")
    }


def test_hybrid_dense_and_mixture_models_that_llama_cpp_wrote(hybrids, tmp_path):
    run_tool("test-llama-archs", "-a", "^qwen3(moe)?$", "-s", 1, "-o", tmp_path)
    models = [*hybrids.values(), *tmp_path.glob("*.gguf")]
    assert len(models) == 4
    for model in models:
        for cell in api.preflight(model, arch="v85", context=256).cells:
            assert cell.status == "ok" and cell.placement.verdict == "accelerated", (model, cell.reason)


def test_a_failure_other_than_an_abort_in_llama_cpp_gives_no_prediction():
    cell = _from_failure(Configuration("f16", "b"), RunnerFailed("the runner ended with signal 9 (Killed)"))
    assert cell.status == "unknown"


def test_an_unknown_chip_is_refused(tiny):
    assert "v73" in edgeproof("preflight", tiny, "--arch", "v69", status=2).stderr
