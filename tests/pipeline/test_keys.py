"""A key covers what shapes an output, and no more."""

import copy
import shutil
from functools import reduce

import pytest
from support import LENIENT, QUICK, edgeproof, load, write_params

from edgeproof.llama import installed
from edgeproof.pipeline.code import files_run_by
from edgeproof.pipeline.planner import plan_study
from edgeproof.pipeline.steps import STEPS
from edgeproof.system.files import PACKAGE

SECTIONS = {
    "models": {"m": {"source": "tiny", "weights": "q8_0"}},
    "checks": {"c": {"tokenizer": "tiny", "model": "m", "shards": 1}},
    "benchmarks": {"b": QUICK | {"kv": "f16,q8_0"}},
    "targets": {"t": {}},
    "quality": LENIENT,
    "workload": {"prompt_tokens": 4, "output_tokens": 2, "context": 16, "seconds": 0},
}
TIMINGS = {"bench", "recommend"}
HUNT = {"hunt_shard", "hunt"}


@pytest.fixture
def study(tiny_folder, tmp_path, monkeypatch):
    shutil.copytree(tiny_folder, tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def keys(study, sections):
    write_params(study, **sections)
    return {(job.step.rule, job.step.key()) for job in plan_study().jobs.values()}


@pytest.mark.parametrize(
    ("path", "value", "repeated"),
    [
        ("benchmarks.b.margin", 0.2, set()),
        ("quality.max_kl", 0.2, set()),
        ("quality.max_weights_perplexity_ratio", 2, set()),
        ("workload.memory_mb", 99, set()),
        ("checks.c.accept", "crash", set()),
        ("benchmarks.b.precision", 0.2, TIMINGS),
        ("quality.tokens", 9, TIMINGS),
        ("quality.weight_tokens", 99, TIMINGS | {"weights"}),
        ("targets.t.environment", {"A": "1"}, TIMINGS),
        ("workload.context", 32, {"recommend"}),
        ("checks.c.seed", 1, HUNT),
        ("checks.c.timeout", 5, HUNT | {"check"}),
    ],
)
def test_a_setting_repeats_just_what_it_shapes(study, path, value, repeated):
    changed = copy.deepcopy(SECTIONS)
    *parents, key = path.split(".")
    reduce(dict.get, parents, changed)[key] = value
    assert {rule for rule, _ in keys(study, changed) - keys(study, SECTIONS)} == repeated


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "chat_template.jinja"])
def test_every_file_that_an_audit_reads_is_in_its_key(study, tiny, name):
    sections = {"checks": {"c": {"tokenizer": "tiny", "model": tiny}}}
    before = keys(study, sections)
    (study / "tiny" / name).write_text("{ }")
    assert "audit" in {rule for rule, _ in keys(study, sections) - before}


def code_of(rule):
    return {str(file.relative_to(PACKAGE)) for file in files_run_by(STEPS[rule].__module__)}


def test_a_key_covers_the_code_that_runs():
    assert {"models/tokenizer_metadata.py", "models/pre_tokenizers.py", "llama/gguf_header.py"} <= code_of(
        "audit"
    )
    assert {"conformance/worker.py", "conformance/sentences.json", "llama/vocabulary.py"} <= code_of("check")
    assert {"bench/sanity.txt", "verdicts/intervals.py"} <= code_of("bench")
    assert not any(name.startswith(("bench/importers", "conformance")) for name in code_of("recommend"))
    judging = ("report/", "cli/", "wording", "verdicts/gate", "verdicts/compare", "verdicts/claims")
    reached = {(rule, name) for rule in STEPS for name in code_of(rule) if name.startswith(judging)}
    # An import measures nothing, and words the error for a file with no readable row.
    assert reached == {("import", "wording/imports.py"), ("import", "wording/__init__.py")}


@pytest.mark.slow
def test_new_names_and_limits_measure_nothing_and_show_in_the_report(study):
    def sections(suffix, **quality):
        return {
            "models": {f"m{suffix}": SECTIONS["models"]["m"]},
            "checks": {f"c{suffix}": {"tokenizer": "tiny", "model": f"m{suffix}", "hunt_seconds": 0}},
            "benchmarks": {f"b{suffix}": SECTIONS["benchmarks"]["b"]},
            "builds": {f"mine{suffix}": {"prefix": installed.prefix()}},
            "targets": {f"t{suffix}": {"build": f"mine{suffix}"}},
            "quality": LENIENT | quality,
            "workload": SECTIONS["workload"],
        }

    def rules_run(sections):
        log = edgeproof("run", "--snakemake-log", cwd=write_params(study, **sections)).stderr
        return {
            line.split()[-1].rstrip(")") for line in log.splitlines() if line.startswith("Finished jobid")
        }

    def result(kind):
        return next(each for each in load(study / "reports/results.json")["results"] if each["kind"] == kind)

    assert "measure" in rules_run(sections("", max_kl=1e-12)) and result("recommend")["winner"] is None
    # Now there are configurations to race, which the stored race left out.
    assert rules_run(sections("")) == {"recommend", "render", "all"}
    assert rules_run(sections("2", max_kl=0.04)) == {"render", "all"}
    bench, winner = result("bench"), result("recommend")["winner"]
    assert (bench["benchmark"], bench["model"], bench["target"], result("check")["check"]) == (
        "b2",
        "m2",
        "t2",
        "c2",
    )
    assert winner["build"] == "mine2" and bench["comparisons"][0]["a"].startswith("mine2,")
    assert (
        rules_run(sections("2", max_kl=1e-12)) == {"render", "all"} and result("recommend")["winner"] is None
    )
