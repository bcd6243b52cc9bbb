"""The gate for a new build or model file. Real runners start and are scored; the blocks' times are mostly scripted."""

import math
import os
import random
import shutil
from pathlib import Path

import pytest
from common import randomise
from edited_gguf import with_entry, with_metadata
from support import LENIENT, edgeproof, gate, load, need, write_params, write_tiny_llama

from edgeproof import EdgeproofError, upgrade
from edgeproof.bench import replicate
from edgeproof.bench.model_files import with_metadata_filled_in
from edgeproof.models.convert import convert
from edgeproof.results.bench import BenchResult
from edgeproof.results.store import load_intact, save
from edgeproof.verdicts.gate import answer_for
from edgeproof.verdicts.judge import judge
from edgeproof.verdicts.upgrade import is_clear, outcome_of, upgrade_summary

QUICK = {"max_bits_per_byte": 99, "seconds": 0, "depth": 0, "prompt": 4}


def gate_outcome(ratio, rng):
    logs = []
    while len(logs) < 12 and not is_clear(logs, 0.05):
        logs.append(rng.gauss(math.log(ratio), 0.06))
    return outcome_of(logs, 0.05)


def test_the_rule_catches_a_tenth_and_spares_an_unchanged_build():
    rng = random.Random(0)
    assert sum(gate_outcome(0.9, rng) == "slower" for _ in range(500)) >= 475
    assert sum(gate_outcome(1, rng) != "pass" for _ in range(500)) <= 10


@pytest.fixture
def scripted(monkeypatch):
    def install(new_seconds, noise=0.002):
        rng = random.Random(0)

        def block(_runner, cell, _depth):
            is_new = "new" in (cell.configuration.build, cell.configuration.weights)
            return {
                "seconds": (new_seconds.get(cell.work.phase, 1) if is_new else 1)
                * rng.lognormvariate(0, noise)
            }

        monkeypatch.setattr(replicate, "time_block", block)
        monkeypatch.setattr("edgeproof.bench.targets.local.LOAD_SAMPLE_SECONDS", 0.001)

    return install


@pytest.mark.parametrize(
    ("seconds", "noise", "fault"),
    [
        ({}, 0.002, None),
        ({"decode": 1.03, "prefill": 0.5}, 0.002, None),
        ({"decode": 1.08}, 0.002, "decode, depth 0 is slower: 0.92"),
        ({"prefill": 1.08}, 0.002, "prefill 4, depth 0 is slower"),
        ({}, 1, "is undecided"),
    ],
)
def test_a_slowdown_past_the_threshold_fails_and_so_does_too_much_noise(
    tiny, scripted, seconds, noise, fault
):
    scripted(seconds, noise)
    result = upgrade(tiny, new_build="installed", **QUICK)
    assert result.upgrade.perplexity_ratio == 1 and bool(result.faults) == bool(fault)
    assert not fault or fault in result.faults[0]


def test_other_cpu_features_are_the_likely_cause(tiny, scripted):
    scripted({"decode": 2})
    result = upgrade(tiny, new_build="installed", quality=False, **QUICK)
    assert "likely cause" not in result.faults[0]
    result.builds["old"].features = "CPU : AVX2 = 1 | FMA = 1 | NEON = 0 | "
    result.builds["new"].features = "CPU : FMA = 1 | OPENMP = 1 | "
    assert (
        judge(result)
        .faults[0]
        .endswith("the likely cause is its CPU features: the new build lacks AVX2 and adds OPENMP")
    )


def test_a_dented_model_fails_though_it_passes_the_sanity_test(smol, scripted, tmp_path):
    scripted({})
    randomise(dented := Path(shutil.copy(smol, tmp_path)), "blk.15.ffn_down")
    (fault,) = upgrade(smol, dented, seconds=0, phase="prefill", prompt=4, depth=0).faults
    assert fault.startswith("quality fell")


def test_what_could_not_be_compared_is_no_pass(tiny, scripted, tmp_path):
    scripted({})
    assert "no speed could be compared" in upgrade(tiny, tiny, mode="accel", **QUICK).faults[-1]
    (tmp_path / "a.txt").write_text("a")
    assert "quality could not be compared" in upgrade(tiny, tiny, text=tmp_path / "a.txt", **QUICK).faults[-1]
    for sides in ({}, {"new_model": tiny, "new_build": "installed"}):
        with pytest.raises(EdgeproofError, match="one thing that is new"):
            upgrade(tiny, **sides)


TEMPLATE, STOP_ID = "tokenizer.chat_template", "tokenizer.ggml.eos_token_id"
ONE_CELL = QUICK | {"phase": "decode", "threads": 1}


@pytest.fixture
def two_files(tiny, tmp_path):
    """They have the same weights, but differ in their template, their stop id and one token's type."""
    template = "{% for m in messages %}\n" + "{# padding #}" * 9 + "<|im_start|>{{ m.content }}\n{% endfor %}"
    changes = {TEMPLATE: template.replace("<|im_start|>", "[INST]"), STOP_ID: 7}
    changes["tokenizer.ggml.token_type"] = with_entry(258, 1)
    old = with_metadata(tiny, tmp_path / "old.gguf", {TEMPLATE: template})
    return old, with_metadata(tiny, tmp_path / "new.gguf", changes)


def test_another_template_stop_id_or_token_type_fails_and_is_shown(two_files, scripted):
    scripted({})
    result = upgrade(*two_files, **ONE_CELL)
    template, stop_id, token_type = result.faults
    assert not result.passes and "changed from 259 to 7" in stop_id
    assert 'line 2 was "...ding #}{# padding #}<|im_start|>{{ m.content }}"' in template
    assert '{# padding #}[INST]{{ m.content }}"' in template
    assert token_type.endswith('token 258, "<|im_start|>", was control and is now normal')
    assert f"The files differ in {TEMPLATE}" in upgrade_summary(result, has_failed=True)


def test_only_the_keys_that_are_named_may_change(two_files, scripted):
    scripted({})
    result = upgrade(*two_files, allow_changed=f"{TEMPLATE},{STOP_ID}", **ONE_CELL)
    assert len(result.faults) == 1 and "token types" in result.faults[0]
    result.upgrade.allow_changed.append("tokenizer.ggml.token_type")
    answer = answer_for(judge(result))
    assert answer.passes and len(answer.with_outcome("accepted")) == 3
    with pytest.raises(EdgeproofError, match="goes with `new_model`"):
        upgrade(two_files[0], new_build="installed", allow_changed=TEMPLATE)


def test_a_header_key_fails_though_perplexity_stays(tiny, scripted, tmp_path):
    scripted({})
    shorter = with_metadata(tiny, tmp_path / "a.gguf", {"llama.context_length": 2048, "general.name": "new"})
    result = upgrade(tiny, shorter, **ONE_CELL)
    assert result.faults == ["llama.context_length changed from 4096 to 2048"]
    assert result.upgrade.perplexity_ratio == pytest.approx(1)


def test_files_whose_keys_were_not_recorded_are_unchecked_until_they_are_read(two_files, tiny, scripted):
    scripted({})
    result = upgrade(*two_files, **ONE_CELL)
    earlier = result.replace(
        models={name: model.replace(metadata=None) for name, model in result.models.items()},
        upgrade=result.upgrade.replace(changed_entries={}),
    )
    assert [item.name for item in answer_for(judge(earlier)).unchecked] == ["upgrade, template and header"]
    assert "were not compared" in upgrade_summary(earlier, has_failed=False)
    assert judge(with_metadata_filled_in(earlier, two_files)).faults == result.faults
    assert with_metadata_filled_in(earlier, [two_files[0], tiny]) == earlier


def test_weight_types_of_one_model_must_have_one_stop_id(models, scripted, tmp_path):
    scripted({})
    other = with_metadata(models["q8_0"], tmp_path / "q8.gguf", {STOP_ID: 7})
    result = upgrade(models["f16"], new_build="installed", other_weights=[other], quality=False, **ONE_CELL)
    (fault,) = result.faults
    assert fault.startswith("q8.gguf is not just another weight type of tiny.gguf: a stop id")


@pytest.mark.slow
def test_a_study_allows_a_change_without_timing_again(two_files, tmp_path):
    def study(**entry):
        sides = {name: {"source": f"{name}.gguf"} for name in ("old", "new")}
        upgrades = {"next": {"new_model": "new", "seconds": 0, "phase": "decode", "depth": 0} | entry}
        return write_params(tmp_path, models=sides, upgrades=upgrades, quality=LENIENT)

    edgeproof("run", cwd=study(allow_changed=[TEMPLATE, "tokenizer.ggml.token_type"]))
    (path,) = tmp_path.glob("data/results/bench/upgrades/*.json")
    # As a release that recorded no metadata stored it.
    stored = load_intact(BenchResult, path)
    save(
        path,
        stored.replace(models={name: each.replace(metadata=None) for name, each in stored.models.items()}),
    )
    before = path.read_bytes()
    for allowed, outcome in (([], "FAIL"), ([STOP_ID], "accepted")):
        edgeproof("run", cwd=study(allow_changed=allowed))
        shown = edgeproof("gate", tmp_path, status=1).stdout.splitlines()
        assert {line.split()[0] for line in shown if "from 259 to 7" in line} == {outcome}
    assert path.read_bytes() == before


@pytest.mark.slow
def test_two_real_builds_from_the_command_line(tiny, tmp_path):
    older = need(
        os.environ.get("EDGEPROOF_OLDER_LLAMA"),
        "EDGEPROOF_OLDER_LLAMA, the prefix of conda-forge's llama.cpp",
    )
    options = (
        "--seconds",
        0,
        "--phase",
        "decode",
        "--depth",
        0,
        "--max-bits-per-byte",
        99,
        "--json",
        tmp_path / "a.json",
    )
    done = edgeproof("upgrade", tiny, "--build", older, "--new-build", "installed", *options, status=None)
    result = load(tmp_path / "a.json")
    assert (
        done.returncode
        == bool(result["faults"])
        == edgeproof("gate", tmp_path / "a.json", status=None).returncode
    )
    assert result["builds"]["old"]["commit"] != result["builds"]["new"]["commit"]
    assert result["upgrade"]["perplexity_ratio"] == pytest.approx(1, 0.01)


@pytest.mark.slow
def test_an_upgrade_in_a_study(tiny_folder, tmp_path):
    convert(str(tiny_folder), tmp_path / "a.gguf")
    convert(str(write_tiny_llama(tmp_path / "echo", echo=True)), tmp_path / "b.gguf")

    def study(**entry):
        sections = {"models": {name: {"source": f"{name}.gguf"} for name in "ab"}, "quality": LENIENT}
        upgrades = {"next": {"seconds": 0, "phase": "decode", "depth": 0} | entry}
        return write_params(tmp_path, upgrades=upgrades, **sections)

    edgeproof("run", cwd=study(new_model="b"))
    assert "quality fell" in gate(tmp_path, 1)
    (reported,) = load(tmp_path / "reports/results.json")["results"]
    assert any(fault.startswith("quality fell") for fault in reported["faults"])
    assert "b does not pass against a" in (tmp_path / "reports/report.md").read_text()
    edgeproof("report", cwd=study(new_model="b", quality_threshold=1e9))
    assert "quality fell" not in edgeproof("gate", tmp_path, status=None).stdout
    assert len(load(tmp_path / "reports/results.json")["results"]) == 1
    for entry, words in (
        ({}, "name what is new"),
        ({"new_build": "x"}, "not defined"),
        ({"new_build": "installed"}, "old side's `model`"),
    ):
        assert words in edgeproof("run", cwd=study(**entry), status=2).stderr
