"""The report and the gate, from the stored sample study."""

import copy
import csv
import math
import re
from xml.etree import ElementTree

import pytest
from support import ROOT, edgeproof, load, shared, tool

from edgeproof import results
from edgeproof.bench.importers import import_file
from edgeproof.config.load import load_params
from edgeproof.conformance.tsv import read_batches
from edgeproof.report.break_even import Curve
from edgeproof.report.render import render
from edgeproof.verdicts import claims
from edgeproof.verdicts.compare import compare
from edgeproof.verdicts.study import Study

SAMPLES = ROOT / "tests" / "formats"
HOSTILE = "=cmd|' /C calc'!A0 </td><img src=//x.example onerror=alert(1)> "
HOSTILE += "$\\frac{1$ [a](http://x.example) @someone \u202e\x00\n# 日本"


@pytest.fixture
def record():
    return results.load_study(SAMPLES / "v1" / "results.json")


def of_kind(record, kind):
    return [result for result in record["results"] if result["kind"] == kind]


def cells(record):
    return [cell for result in of_kind(record, "bench") for cell in result["cells"] if cell["status"] == "ok"]


@pytest.mark.parametrize("folder", sorted(SAMPLES.iterdir()), ids=lambda folder: folder.name)
def test_every_stored_format_still_opens(folder, tmp_path):
    study = results.load_intact(folder / "results.json")
    assert {result["kind"] for result in study["results"]} == {
        "check",
        "audit",
        "hunt",
        "bench",
        "recommend",
        "import",
    }
    edgeproof("report", folder / "results.json", "-o", tmp_path)
    assert load(tmp_path / "results.json")["results"] == study["results"]
    edgeproof("compare", folder, tmp_path)
    assert load_params(folder / "params.yaml").claims
    assert [batch.mode.task for batch in read_batches(folder / "reference.tsv")] == ["encode", "pair"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "a.json").write_text('{"schema_version": 99}')
    assert "Upgrade edgeproof" in edgeproof("report", tmp_path / "a.json", cwd=tmp_path, status=2).stderr


def test_a_damaged_result_is_named(tmp_path):
    (tmp_path / "a.json").write_text('{"schema_version": 1, "kind": "bench"}')
    for command in (("report", "a.json"), ("compare", "a.json", "a.json")):
        assert "a.json is damaged" in edgeproof(*command, cwd=tmp_path, status=2).stderr


def test_one_benchmark_makes_a_report(tiny, tmp_path):
    options = ("--mode", "cpu", "--depth", 0, "--phase", "decode", "--seconds", 0, "--sustain-seconds", 0.7)
    edgeproof("bench", tiny, *options, "--json", "kv.json", cwd=tmp_path)
    edgeproof("report", "kv.json", "-o", "out", cwd=tmp_path)
    page = (tmp_path / "out/index.html").read_text()
    assert "What a smaller cache saves and costs" in page and "Sustained decoding" in page
    assert "Everything that was asked for ran. \n" in (tmp_path / "out/report.md").read_text()


def hostile(record):
    record["title"] = record["claims"][0]["text"] = HOSTILE
    for result in record["results"]:
        result |= {key: HOSTILE for key in ("check", "model", "benchmark", "command") if key in result}
        for finding in result.get("findings", []) + result.get("mismatches", []):
            finding["text"] = HOSTILE
    for cell in cells(record):
        cell["weights"] = HOSTILE if cell["kv"] == "q8_0" else cell["weights"]
    of_kind(record, "bench")[0]["cells"][2] |= {"status": "failed", "reason": HOSTILE, "log": HOSTILE}
    return record


def crowded(record):
    for index in range(1, 20):
        for result in of_kind(record, "bench")[:1] + of_kind(record, "recommend")[:1]:
            machine = result["machine"] | {"id": f"machine{index % 3}", "name": f"Phone {index % 3}"}
            record["results"].append(result | {"model": f"model-{index}", "machine": machine})
    return record


def with_phone_data(record):
    record["results"].append(
        results.seal("import", import_file(shared("pocketpal-poco-myron.json"))) | {"file": "a"}
    )
    return record


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=tool("chromium"), args=["--disable-background-networking"]
        )


@pytest.mark.parametrize("change", [copy.copy, hostile, crowded, with_phone_data])
def test_the_page_in_a_browser(browser, record, tmp_path, change):
    render(change(record), tmp_path)
    for width, height in ((1280, 900), (375, 800)):
        page, requests = browser.new_page(viewport={"width": width, "height": height}), []
        page.on("request", lambda request: requests.append(request.url))  # noqa: B023
        page.goto((tmp_path / "index.html").as_uri())
        headings = page.locator(".card h2").evaluate_all(
            "hs => hs.map(h => [h.firstChild.data.trim(), h.getBoundingClientRect().bottom])"
        )
        assert [text for text, _ in headings] == [
            "What to ship",
            "Which tokenizers are safe",
            "Which claims held",
            "What was not measured",
        ]
        assert all(bottom < height for _, bottom in headings[: 4 if width > 1000 else 1])
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "[...document.images].every(image => image.naturalWidth > 0 && image.src.startsWith('data:'))"
        )
        assert page.locator("figure").count() >= 8 and page.locator("script, [onerror]").count() == 0
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.pdf().startswith(b"%PDF")
    assert len((tmp_path / "report.md").read_text()) < 65_536


def test_hostile_text_stays_text_in_every_file(record, tmp_path):
    render(hostile(record), tmp_path)
    markdown = (tmp_path / "report.md").read_text()
    assert "calc" in markdown and not re.search(
        r"<img|</td|(?<!\\)\]\(|@someone|http://|\u202e|\x00|\n# 日本", markdown
    )
    values = [
        v
        for path in tmp_path.glob("*/*.csv")
        for row in csv.reader(path.open(encoding="utf-8-sig"))
        for v in row
    ]
    assert any(value.startswith("'=cmd") for value in values) and not any(
        value.startswith(("=", "@")) for value in values
    )
    assert "calc" in ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("name")


def test_phone_data_credits_the_htp_only_with_what_ran_on_it(record, tmp_path):
    render(with_phone_data(record), tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert (
        "Of 84 runs that asked for HTP, 16 had at least half" in page
        and "HTP against CPU: prefill 256" in page
    )
    assert "Not measured: no device &#39;HTP0&#39;" in page


def test_accepted_causes_stay_visible(record, tmp_path):
    (tokenizer,) = (t for t in Study(record).tokenizers if t.name == "minilm")
    record["accept"]["minilm"] = list(tokenizer.causes)
    render(record, tmp_path)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite[@name='minilm']")
    assert (suite.get("failures"), suite.get("skipped")) == ("0", str(len(tokenizer.causes)))
    assert "minilm: accepted" in (page := (tmp_path / "index.html").read_text()) and "nfd-incomplete" in page


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ({"ratio": 0.6}, "refuted"),
        ({"ratio": 0.8}, "confirmed"),
        ({"ratio": 0.85}, "inconclusive"),
        ({"expect": "slower"}, "confirmed"),
        ({"expect": "best"}, "refuted"),
        ({"expect": "faster", "subject": {"kv": "f16"}, "against": {"kv": "q8_0"}}, "confirmed"),
        ({"expect": "faster", "subject": {"mode": "split"}, "where": {}}, "not measurable here"),
        ({"expect": "faster", "subject": {"ubatch": 7}}, "not measurable here"),
    ],
)
def test_claims(record, claim, verdict):
    for comparison in (c for result in of_kind(record, "bench") for c in result["comparisons"]):
        comparison |= {
            "ratio": 0.8,
            "low": 0.79,
            "high": 0.81,
            "verdict_low": 0.78,
            "verdict_high": 0.82,
            "verdict": "slower",
        }
    base = {
        "text": "x",
        "subject": {"kv": "q8_0"},
        "against": {},
        "where": {"phase": "decode"},
        "tolerance": 0.05,
    }
    assert claims.judge(base | claim, Study(record)).verdict == verdict


def test_break_even_is_interpolated_and_never_extrapolated():
    def curve(*savings):
        return Curve(
            {}, [{"prompt": 100 * (i + 1), "saving_s": s, "verdict": "faster"} for i, s in enumerate(savings)]
        )

    assert curve(-0.1, 0.3).tokens == 125 and "about 125" in curve(-0.1, 0.3).sentence
    assert curve(-0.3, -0.1).tokens is None and "does not pay at up to 200" in curve(-0.3, -0.1).sentence
    assert "already at 100" in curve(0.1, 0.2).sentence


def slowed(record, factor):
    record = copy.deepcopy(record)
    for cell in cells(record):
        cell["tokens_per_s"] /= factor
    return record


def test_the_gate_allows_for_noise_and_refuses_other_machines(record):
    assert not compare(record, slowed(record, 1.2), 0.1, 0.1)["regressions"]
    assert compare(record, slowed(record, 1.2), 0.1, 0.0)["regressions"]
    assert not compare(record, slowed(record, 1.2), 0.3, 0.0)["regressions"]
    much_slower = slowed(record, math.e)
    assert "0.37× its earlier speed" in compare(record, much_slower, 0.1, 0.1)["regressions"][0]
    for result in much_slower["results"]:
        result.get("machine", {})["id"] = "elsewhere"
    judged = compare(record, much_slower, 0.1, 0.1)
    assert not judged["regressions"] and "different machine" in judged["notes"][0]


def test_the_gate_fails_on_a_new_cause_and_on_quality(record):
    worse = copy.deepcopy(record)
    hunt = next(result for result in of_kind(worse, "hunt") if result["findings"])
    hunt["findings"].append(hunt["findings"][0] | {"id": "brand-new"})
    assert "new cause brand-new" in compare(record, worse, 0.1, 0.1)["regressions"][0]
    worse["accept"][hunt["check"]] = ["brand-new"]
    assert not compare(record, worse, 0.1, 0.1)["regressions"]
    cells(worse)[0]["quality"] |= {"verdict": "fail", "reason": "rubbish"}
    assert "fails quality: rubbish" in compare(record, worse, 0.1, 0.1)["regressions"][0]
