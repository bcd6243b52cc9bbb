"""Results that must be redone are shown, and never count as evidence."""

import copy
import html
import json
from xml.etree import ElementTree

import pytest
from support import SAMPLES, edgeproof, load

from edgeproof.report import render as rendering
from edgeproof.results.reading import load_study, parse_study
from edgeproof.verdicts import claims, gate
from edgeproof.verdicts.compare import compare
from edgeproof.verdicts.merge import merge_studies
from edgeproof.verdicts.outdated import job_of
from edgeproof.verdicts.study import Study

WHY = "its settings changed (depth)"
SLOWER_PREFILL = {"text": "x", "subject": {"kv": "q8_0"}, "where": {"phase": "prefill"}, "expect": "slower"}
IMPACT = {
    "schema_version": 1,
    "kind": "impact",
    "check": "minilm",
    "candidate_name": "port",
    "model": "reranker",
    "model_sha256": "0" * 64,
    "reference_tokenizer": {},
    "queries_file": "queries.jsonl",
    "queries": 9,
    "encodings": 90,
    "scored": 120,
    "differing": 30,
    "unexplained": 30,
    "length": 128,
    "top1_changed": 4,
    "changed_share": {"mean": 0.44, "low": 0.1, "high": 0.8},
    "causes": [],
}
PREFLIGHT = {
    "schema_version": 1,
    "kind": "preflight",
    "model": "smollm2",
    "prediction": "A prediction.",
    "arch": "v79",
    "llama_cpp": "abc",
    "context": 512,
    "prompt": 64,
    "ubatch": 512,
    "flash_attn": True,
    "models": {"q4_0": {"file": "a.gguf", "sha256": "0" * 64, "bytes": 1, "architecture": "llama"}},
    "cells": [
        {
            "weights": "q4_0",
            "kv": "q4_0",
            "device_layers": -1,
            "status": "failed",
            "reason": "it would abort",
            "tokens_per_s": None,
            "placement": {"verdict": "unknown", "weights_share": None},
            "fallbacks": [],
            "device_bytes": None,
        }
    ],
}


@pytest.fixture
def stored():
    return load(SAMPLES / "v1" / "results.json")


def study_of(stored):
    return parse_study(stored, "the sample")


def outdate(study, which=lambda result: True, listed=True):
    """As the pipeline does it, unless `listed` is off: then `missing` does not name the jobs."""
    study = study.replace(results=[r.replace(outdated=WHY) if which(r) else r for r in study.results])
    return study.replace(missing=list(map(job_of, study.outdated_results)) if listed else [])


def failures(study):
    return [(item.name, item.message) for item in gate.examine(Study(study)) if item.outcome == "fail"]


def pages(folder):
    """The text of the three files that people read."""
    markdown = (folder / "report.md").read_text().replace("\\", "")
    terminal = " ".join((folder / "verdicts.txt").read_text().split())
    return [html.unescape((folder / "index.html").read_text()), markdown, terminal]


@pytest.fixture
def passing(stored):
    """A study of one check, in which every case is identical."""
    check = next(result for result in stored["results"] if result["kind"] == "check")
    study = study_of(stored | {"results": [check], "claims": []})
    assert check["identical"] == check["total"] and not failures(study)
    return study


@pytest.mark.parametrize("listed", [True, False])
def test_an_outdated_pass_is_no_pass(passing, listed):
    study = outdate(passing, listed=listed)
    assert failures(study) == [("check gpt2", f"must be redone: {WHY}")]
    assert not any(item.outcome == "pass" for item in gate.examine(Study(study)))
    assert compare(passing, study, 0.1, 0.1).regressions == [f"check gpt2: must be redone: {WHY}"]


def test_the_commands_fail_on_the_report_of_an_outdated_pass(passing, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(outdate(passing).to_dict()))
    edgeproof("report", "a.json", "-o", "out", cwd=tmp_path)
    assert WHY in edgeproof("gate", "out/results.json", cwd=tmp_path, status=1).stdout
    assert WHY in ElementTree.parse(tmp_path / "out/junit.xml").find(".//failure").get("message")


def test_an_outdated_failure_does_not_vanish_when_missing_leaves_it_out(stored):
    results = [result for result in stored["results"] if result.get("check") == "gpt2"]
    study = study_of(stored | {"results": results, "claims": []})
    assert failures(study)
    hidden = outdate(study, lambda result: result.kind == "hunt", listed=False)
    assert failures(hidden) == [("hunt gpt2", f"must be redone: {WHY}")]


def test_an_outdated_result_that_a_current_one_has_replaced_fails_nothing(passing):
    assert not failures(passing.replace(results=[*outdate(passing).results, *passing.results]))


def test_an_outdated_benchmark_confirms_no_claim(stored):
    study = study_of(stored | {"claims": [SLOWER_PREFILL]})

    def ruling(study):
        return claims.judge(study.claims[0], Study(study))

    assert ruling(study).verdict == "confirmed"
    without_any = ruling(outdate(study))
    assert without_any.verdict == "not measurable here" and not without_any.evidence
    assert without_any.reason.endswith("4 benchmarks are missing or out of date")
    in_part = ruling(outdate(study, lambda result: getattr(result, "benchmark", None) == "threads"))
    assert in_part.verdict == "inconclusive" and "the benchmark threads is out of date" in in_part.reason


def test_an_outdated_baseline_excuses_nothing(stored):
    study = study_of(stored)
    assert not compare(study, study, 0.1, 0.1).regressions
    compared = compare(outdate(study), study, 0.1, 0.1)
    assert any("new cause" in text for text in compared.regressions)
    assert compared.speed_cells_judged == 0 and compared.unmatched
    assert f"hunt gpt2: OLD's result was not used, because it must be redone: {WHY}" in compared.notes


def test_merging_keeps_outdated_results_with_their_check(stored):
    current, outdated = study_of(stored), outdate(study_of(stored), lambda result: result.kind == "hunt")
    merged = merge_studies([current, outdated])
    assert [result.check for result in merged.outdated_results] == ["gpt2 (2)", "minilm (2)"]
    assert [job.check for job in merged.missing] == ["gpt2 (2)", "minilm (2)"]
    statuses = {each.name: each.status for each in Study(merged).tokenizers}
    assert (statuses["gpt2"], statuses["gpt2 (2)"]) == ("differs", "incomplete")
    whole = outdate(current, listed=False)
    assert merge_studies([whole, whole]).results == whole.results


def test_a_report_of_only_outdated_results_says_so_and_shows_every_kind(stored, tmp_path):
    upgrade = copy.deepcopy(next(each for each in stored["results"] if each.get("benchmark") == "threads"))
    upgrade["benchmark"], upgrade["comparisons"] = "newer", []
    upgrade["upgrade"] = {
        "axis": "build", "old": "b1", "new": "b2", "threshold": 0.1, "quality_threshold": 0.02,
        "perplexity_ratio": 1.25, "tokens": 64, "obstacle": None,
    }  # fmt: skip
    stored["results"] += [IMPACT, PREFLIGHT, upgrade]
    current = study_of(stored)
    rendering.render(current, tmp_path)
    assert list(tmp_path.glob("engine/*.conf")) and load(tmp_path / "metrics.json")["speed"]
    study = outdate(current)
    rendering.render(study, tmp_path)

    assert load_study(tmp_path).results == study.results
    assert not list(tmp_path.glob("engine/*"))
    metrics = load(tmp_path / "metrics.json")
    assert "speed" not in metrics and not metrics["mismatches"]
    assert all(len(path.read_text().splitlines()) == 1 for path in tmp_path.glob("plots/*.csv"))

    check, hunt = (next(r for r in study.results if r.kind == kind) for kind in ("check", "hunt"))
    best = max(cell.tokens_per_s for cell in next(r for r in study.results if r.kind == "bench").measured)
    found = [
        f"{check.identical:,} of {check.total:,} cases identical",
        hunt.findings[0].id,
        "matches the original",
        f"{best:.1f} tokens/s",
        "The quickest request took",
        "The winner was CPU, q4_0 weights",
        "from llama-bench",
        "It changes 4 of 9 first results",
        "it would abort",
        "+25.0%",
    ]
    for page in pages(tmp_path):
        assert [text for text in found if text not in page] == []
        assert page.count(f"Must be redone: {WHY}. What it found then") >= len(study.results)
        assert "Everything that was asked for ran" not in page and ".conf" not in page
        assert "edgeproof run --force" not in page
    page, _, terminal = pages(tmp_path)
    assert terminal.startswith("What is out of date Every result is out of date")
    assert 'class="badge good"' not in page.partition('id="out-of-date')[0]
    assert hunt.findings[0].cause.removesuffix(".")[1:] in page and "Out of date: Every cell" in page


def test_outdated_results_stay_out_of_the_current_sections(stored, tmp_path):
    study = outdate(study_of(stored), lambda result: getattr(result, "benchmark", None) == "kv-cache")
    rendering.render(study, tmp_path)
    assert all("1 of 12 results is out of date" in page for page in pages(tmp_path))
    tables = {path.name: path.read_text() for path in tmp_path.glob("tables/*.csv")}
    assert "kv-cache" in tables["outdated-cells.csv"]
    assert not [
        name
        for name, text in tables.items()
        if "kv-cache" in text and "outdated" not in name and name != "claims.csv"
    ]
    assert "tg-d2048-cpu-q4_0-q8_0" not in load(tmp_path / "metrics.json")["speed"]["smollm2@local"]


def test_markdown_drops_the_outdated_tables_first_when_it_is_too_long(stored, tmp_path, monkeypatch):
    study = outdate(study_of(stored), lambda result: result.kind == "hunt")
    rendering.render(study, tmp_path)
    whole = (tmp_path / "report.md").read_text()
    monkeypatch.setattr(rendering, "PULL_REQUEST_CHARACTERS", len(whole) - 1)
    rendering.render(study, tmp_path)
    shorter = (tmp_path / "report.md").read_text()
    assert "Evidence: Out of date" in whole and "Evidence: Out of date" not in shorter
    assert "Evidence: Rates" in shorter and shorter.count("What it found then") == 2
