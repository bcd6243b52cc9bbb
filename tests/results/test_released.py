"""What the docs promise and users rely on: flags, configuration keys, Python names and the fields of result files."""

import json
import shutil

import pytest
from common import MINILM
from support import SAMPLES, edgeproof, load

import edgeproof as package
from edgeproof import EdgeproofError, Engine, PairEncoder, Reference, check, hunt, open_candidate
from edgeproof.cli import edgeproof as commands

V1 = SAMPLES / "v1"
FLAGS = {
    "init": "",
    "run": "",
    "report": "-o --output",
    "compare": "--threshold --noise --json",
    "prune": "--yes",
    "reference": "--corpus --column --pairs --max-len --add-special --no-add-special --parse-special "
    "--no-parse-special -o --output ",
    "check": "--command --timeout --tokenizer --json",
    "encode-pair": "--max-len --truncation",
    "hunt": "--command --timeout --tokenizer --decode-command --pairs --seconds --cases --seed --only "
    "--corpus --column --json -o --output ",
    "audit": "--tokenizer --json",
    "convert": "-o --output --weights",
    "bench": "--mode --device --kv --depth --phase --prompt --output --threads --prefill-threads "
    "--flash-attn --ubatch --device-layers --seconds --precision --margin --block-tokens --seed "
    "--sustain-seconds --self-check --corrupt-handoff --memory-mb --text --quality --no-quality "
    "--json ",
    "import": "--json",
    "generate": "--raw --system --user --mode --device --kv --max-tokens --n-ctx --threads "
    "--prefill-threads --thinking --config ",
    "doctor": "",
    "build": "--target",
}
EVERY_KEY = """
title: t
models: {m: {source: s, revision: r, weights: [q4_0], sha256: %s}}
checks:
  c: {tokenizer: t, command: c, decode_command: d, files: [f], pairs: true, corpus: c, column: c, timeout: 1,
      hunt_seconds: 1, shards: 1, seed: 1, accept: [a]}
benchmarks:
  b: {models: [m], targets: [t], mode: [split], device: [HTP0+HTP1], device_layers: [all, 3], kv: [q8_0/f16],
      flash_attn: [off], threads: [all], prefill_threads: [2], ubatch: [64], build: [x], phase: [request], depth: [1],
      prompt: [1], output: 1, seconds: 1, precision: 0.1, margin: 0.1, block_tokens: 1, seed: 1, timeout: 1,
      self_check: true, sustain_seconds: 1, corrupt_handoff: true}
targets:
  t: {kind: adb, serial: s, build: x, folder: /f/g, memory_mb: 1, max_temperature: 1, cool_seconds: 1, environment: {A: 1}}
builds: {x: {prefix: p, toolchain: t, cmake_args: [-DA]}}
quality: {tokens: 1, text: t, max_kl: 1, min_top1: 1, max_perplexity_ratio: 2}
workload: {prompt_tokens: 1, output_tokens: 1, context: 2, memory_mb: 1, seconds: 1, precision: 0.1, margin: 0.1,
           block_tokens: 1, seed: 1, timeout: 1}
claims:
  - {text: t, ratio: 1, tolerance: 1, against: {model: m, target: t, weights: q4_0, build: x, mode: cpu, device: D},
     subject: {kv: f16, flash_attn: on, threads: 1, prefill_threads: 1, ubatch: 1}, where: {phase: decode, depth: 1, prompt: 1}}
  - {text: t, subject: {threads: all}, expect: best}
imports: [i]
merge: [m]
""" % ("a" * 64)


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_still_there(command):
    offered = {flag for each in commands.commands[command].params for flag in each.opts + each.secondary_opts}
    assert set(FLAGS[command].split()) <= offered


def test_every_key_of_params_yaml_is_still_taken(tmp_path):
    from edgeproof.config.load import load_params

    (tmp_path / "params.yaml").write_text(EVERY_KEY)
    benchmark = load_params(tmp_path / "params.yaml").benchmarks["b"]
    assert (benchmark.device_layers, benchmark.flash_attn, benchmark.kv) == ([-1, 3], [False], ["q8_0/f16"])
    assert load_params(V1 / "params.yaml").claims


def shape_holds(new, old):
    """Whether `new` has every key that `old` has, at every level."""
    if isinstance(old, dict):
        return all(key in new and shape_holds(new[key], value) for key, value in old.items())
    return all(map(shape_holds, new[:1], old)) if isinstance(old, list) else True


@pytest.mark.parametrize(
    "name", ["results", "check", "check-pairs", "hunt-pairs", "audit", "bench", "import"]
)
def test_a_result_of_the_first_release_can_be_reported_and_compared(name, tmp_path):
    stored = load(V1 / f"{name}.json")
    edgeproof("report", V1 / f"{name}.json", "-o", tmp_path)
    reported = load(tmp_path / "results.json")["results"][0]
    assert shape_holds(reported, stored.get("results", [stored])[0])
    assert len(reported.get("warnings", [])) == len(stored.get("warnings", []))
    page = (tmp_path / "index.html").read_text()
    assert all(warning[:40] in page for warning in reported.get("warnings", []))
    if name not in ("audit", "import"):  # Those hold nothing that `compare` judges.
        edgeproof("compare", V1 / f"{name}.json", tmp_path)


@pytest.mark.slow
def test_results_keep_their_fields(smol, tmp_path):
    (tmp_path / "table.md").write_text(
        "| model | backend | ngl | test | t/s |\n| m | HTP | 99 | pp8 | 90.0 ± 1.0 |\n| m | HTP | 0 | pp8 | 30.0 ± 1.0 |\n"
    )
    cells = (
        "--mode cpu,split --device HTP0,rpc-loopback --kv f16 --phase request --depth 0 --prompt 8 --output 2"
    )
    runs = {
        "check": ("check", "llama.cpp:bert-bge", V1 / "texts.tsv"),
        "audit": ("audit", smol, "--tokenizer", MINILM),
        "import": ("import", "table.md"),
        "bench": ("bench", smol, *cells.split(), "--seconds", 0, "--sustain-seconds", 0.1),
        "compare": ("compare", V1 / "bench.json", V1 / "bench.json"),
    }
    for name, command in runs.items():
        edgeproof(*command, "--json", "a.json", cwd=tmp_path, status=None)
        assert shape_holds(load(tmp_path / "a.json"), load(V1 / f"{name}.json")), name


@pytest.mark.slow
def test_stored_tsvs_and_engine_files(smol, tmp_path):
    with open_candidate(
        lambda query, document, max_len: PairEncoder(MINILM).encode_pair(query, document, max_len)
    ) as candidate:
        assert check(candidate, V1 / "pairs.tsv")["identical"] == 1
    assert edgeproof("check", "greedy", V1 / "reference.tsv", status=1).stdout.endswith("1 of 4 identical\n")
    (tmp_path / "smollm2-q4_0.gguf").symlink_to(smol)
    with Engine.load(shutil.copy(V1 / "engine.conf", tmp_path)) as engine:
        assert (engine.mode, engine.fallback) == ("cpu", None) and engine.generate_raw(
            "One, two,", 2
        ) == " three,"
        assert engine.last.stop == "max_tokens" and engine.last.prompt_tokens == len(
            engine.prompt_ids("One, two,")
        )


def test_the_documented_python_names_are_there():
    functions = "audit bench check compare hunt impact open_candidate preflight reference tune upgrade"
    for name in [*functions.split(), "Engine", "PairEncoder", "Reference"]:
        assert callable(getattr(package, name)), name
    assert issubclass(EdgeproofError, ValueError)


def test_a_result_can_be_read_by_key_and_as_json():
    with open_candidate("llama.cpp:bert-bge", timeout=30) as candidate:
        checked = check(candidate, V1 / "texts.tsv")
        hunted = hunt(candidate, Reference(MINILM), 600, seed=1, only=["sentences"], cases=62)
    (mismatch,) = checked["mismatches"]
    assert (checked["total"], checked.get("identical"), mismatch["text"], mismatch["line"]) == (
        2,
        1,
        "한국어",
        8,
    )
    assert "error" not in mismatch and json.loads(json.dumps(checked.to_dict())) == dict(checked)
    assert {"nfd-incomplete", "marks-stripped"} == {finding["id"] for finding in hunted["findings"]}
    assert shape_holds(
        hunted["findings"][0]["ordinary_text"], load(V1 / "hunt-pairs.json")["findings"][0]["ordinary_text"]
    )
    assert hunted.to_dict()["complete"] is hunted["complete"] is hunted.complete
