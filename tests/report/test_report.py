"""The report and the gate, from the stored sample study."""

import base64
import copy
import csv
import html
import json
import re
import shlex
import shutil
from itertools import pairwise
from xml.etree import ElementTree

import pytest
import yaml
from support import ROOT, SAMPLES, edgeproof, load, run, shared, tool, write_params

from edgeproof.bench.importers import import_file
from edgeproof.config.schema import Claim
from edgeproof.report import figures
from edgeproof.report import render as rendering
from edgeproof.report.break_even import Curve, Point
from edgeproof.report.contents import contents
from edgeproof.report.pairs import speed_word
from edgeproof.report.tokenizer_section import worst_first
from edgeproof.results.bench import Ratio
from edgeproof.results.study import StudyResult
from edgeproof.system.text import escape
from edgeproof.verdicts import claims, intervals
from edgeproof.verdicts.loading import load_study
from edgeproof.verdicts.study import Study

HOSTILE = "=cmd|' /C calc'!A0 </td><img src=//x.example onerror=alert(1)> "
HOSTILE += "$\\frac{1$ [a](http://x.example) @someone \u202e\x00\n# 日本"


@pytest.fixture
def record():
    """The judged sample as JSON. A test may change its verdicts, which nothing here judges again."""
    return load_study(SAMPLES / "v1" / "results.json").to_dict()


def render(record, folder):
    rendering.render(StudyResult(**record), folder)


def judged(claim, record):
    return claims.judge(Claim(**claim), Study(StudyResult(**record)))


def of_kind(record, kind):
    return [result for result in record["results"] if result["kind"] == kind]


def cells(record):
    return [cell for result in of_kind(record, "bench") for cell in result["cells"] if cell["status"] == "ok"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "a.json").write_text('{"schema_version": 99}')
    assert "Upgrade edgeproof" in edgeproof("report", tmp_path / "a.json", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda result: result.pop("cells"), "cells: Field required"),
        (lambda result: result["cells"][0].update(tokens_per_s="fast"), "cells.0.ok.tokens_per_s"),
        (lambda result: result["cells"][0].update(replicates=[]), "cells.0.ok.replicates"),
        (lambda result: result["cells"][0]["quality"].update(verdict="fine"), "quality.verdict"),
        (lambda result: result["comparisons"][0].update(a="gone"), "the cell 'gone'"),
        (lambda result: result.update(models={}), "not among its models"),
    ],
)
def test_a_damaged_result_is_refused_by_validation(tmp_path, damage, named):
    damage(result := load(SAMPLES / "v1/bench.json"))
    (tmp_path / "a.json").write_text(json.dumps(result))
    message = edgeproof("report", "a.json", cwd=tmp_path, status=2).stderr
    assert "a.json is damaged" in message and named in message


@pytest.mark.slow
def test_one_benchmark_makes_a_report(tiny, tmp_path):
    options = ("--mode", "cpu", "--depth", 0, "--phase", "decode", "--seconds", 0, "--sustain-seconds", 0.7)
    edgeproof("bench", tiny, *options, "--json", "kv.json", cwd=tmp_path, status=1)
    edgeproof("report", "kv.json", "-o", "out", cwd=tmp_path)
    page = (tmp_path / "out/index.html").read_text()
    assert "What a smaller cache saves and costs" in page and "Sustained decoding" in page
    assert "2 of 2 cells fail quality" in page
    assert "Everything that was asked for ran. \n" in (tmp_path / "out/report.md").read_text()


def hostile(record):
    record["title"] = HOSTILE
    record["claims"][0]["text"] = HOSTILE.replace("\0", "")  # params.yaml cannot hold one.
    for result in record["results"]:
        result |= {
            key: HOSTILE + result[key] for key in ("check", "model", "benchmark", "command") if key in result
        }
        for finding in result.get("findings", []) + result.get("mismatches", []):
            finding["text"] = finding["shown"] = HOSTILE
    for result in of_kind(record, "bench"):
        result["models"][HOSTILE] = result["models"]["q4_0"]
    for cell in cells(record):
        cell["weights"] = HOSTILE if cell["kv"] == "q8_0" else cell["weights"]
    of_kind(record, "bench")[0]["cells"][2] |= {"status": "failed", "reason": HOSTILE, "log": HOSTILE}
    return record


def hostile_and_outdated(record):
    for result in hostile(record)["results"]:
        result["outdated"] = HOSTILE
    return record


def crowded(record):
    for index in range(1, 20):
        for result in of_kind(record, "bench")[:1] + of_kind(record, "recommend")[:1]:
            machine = result["machine"] | {"id": f"machine{index % 3}", "name": f"Phone {index % 3}"}
            record["results"].append(result | {"model": f"model-{index}", "machine": machine})
    return record


def with_phone_data(record):
    record["results"].append(import_file(shared("pocketpal-poco-myron.json")).to_dict() | {"file": "a"})
    return record


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=tool("chromium"), args=["--disable-background-networking"]
        )


@pytest.mark.parametrize("change", [copy.copy, hostile, crowded, with_phone_data])
@pytest.mark.slow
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
            "What was found",
            "Which tokenizers are safe",
            "Which claims held",
            "What was not measured",
        ]
        assert all(bottom < height for _, bottom in headings[: 5 if width > 1000 else 1])
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert (
            page.evaluate("document.documentElement.scrollWidth") <= width
            and page.locator("nav").is_visible()
        )
        if width < 1000:
            assert page.locator(".table .scroll").evaluate_all(
                "all => all.every(e => e.scrollWidth <= e.clientWidth)"
            )
        assert page.evaluate(
            "[...document.images].every(image => image.naturalWidth > 0 && image.src.startsWith('data:'))"
        )
        assert page.locator("figure").count() >= 8 and page.locator("script, [onerror]").count() == 0
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
    page.reload()
    page.emulate_media(media="print")
    boxes = page.locator(".card").evaluate_all(
        "cards => cards.map(card => card.getBoundingClientRect().toJSON())"
    )
    assert all(above["bottom"] <= below["top"] for above, below in pairwise(boxes))
    assert page.locator("[id^=provenance] td").first.is_visible()
    assert page.pdf().startswith(b"%PDF")
    assert len((tmp_path / "report.md").read_text()) < 65_536


@pytest.mark.parametrize("change", [hostile, hostile_and_outdated])
def test_hostile_text_stays_text_in_every_file(record, tmp_path, change):
    render(change(record), tmp_path)
    assert "<img src=//" not in (tmp_path / "index.html").read_text()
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
    assert any("calc" in suite.get("name") for suite in ElementTree.parse(tmp_path / "junit.xml").getroot())


def test_phone_data_credits_the_htp_only_with_what_ran_on_it(record, tmp_path):
    render(with_phone_data(record), tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert (
        "Of 84 runs that asked for HTP, 16 had at least half" in page
        and "HTP against CPU: prefill 256" in page
    )
    assert "Not measured: no device &#39;HTP0&#39;" in page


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
    assert judged(base | claim, record).verdict == verdict


def test_break_even_is_interpolated_and_never_extrapolated():
    def curve(*savings):
        faster = Ratio.model_construct(verdict="faster")
        return Curve(None, [Point(100 * (i + 1), faster, saving) for i, saving in enumerate(savings)])

    assert curve(-0.1, 0.3).tokens == 125 and "about 125" in curve(-0.1, 0.3).phrase
    assert curve(-0.3, -0.1).tokens is None and "no faster than the CPU at 200" in curve(-0.3, -0.1).phrase
    assert "already at 100" in curve(0.1, 0.2).phrase


def test_headings_say_what_was_done(record, tmp_path):
    for cell in cells(record):
        cell["kv"] = cell["kv"].replace("q8_0", "q4_0")
        cell["quality"]["real_text"] = False
    render(record, tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert "KV cache: F16 against q4_0" in page and "F16 against q8_0" not in page
    assert "on random tokens" in page and "on real text" not in page


def test_a_winner_whose_sanity_was_never_tested_does_not_read_as_fit_to_ship(record, tmp_path):
    assert of_kind(record, "recommend")[0]["confirmed"]
    render(record, tmp_path)
    markdown = (tmp_path / "report.md").read_text()
    assert (
        "**unconfirmed**" in markdown and "**ship**" not in markdown and "sanity was not tested" in markdown
    )


@pytest.mark.slow
def test_results_of_two_ports_make_two_rows(tiny, tiny_folder, tmp_path):
    edgeproof("reference", tiny_folder, "-o", "a.tsv", cwd=tmp_path)
    edgeproof("check", tiny, "a.tsv", "--json", "check.json", cwd=tmp_path)
    edgeproof("audit", tiny, "--tokenizer", tiny_folder, "--json", "audit.json", cwd=tmp_path)
    options = ("--tokenizer", tiny_folder, "--only", "sentences", "--json")
    edgeproof("hunt", tiny, *options, "same.json", cwd=tmp_path)
    edgeproof("hunt", "llama.cpp:gpt-2", *options, "other.json", cwd=tmp_path, status=1)

    def rows(*files):
        edgeproof("report", *files, cwd=tmp_path)
        table = csv.DictReader((tmp_path / "reports/tables/conformance.csv").open(encoding="utf-8-sig"))
        return [(row["candidate"], row["status"]) for row in table]

    assert rows("check.json", "other.json") == [("llama.cpp:gpt-2", "differs"), (str(tiny), "identical")]
    assert rows("check.json", "same.json", "audit.json", "check.json") == [(str(tiny), "identical")]
    assert rows("audit.json") == [(str(tiny), "incomplete")]


def test_a_claim_is_not_confirmed_on_part_of_its_evidence(record):
    claim = {
        "text": "x",
        "subject": {"kv": "q8_0"},
        "against": {},
        "where": {"phase": "prefill"},
        "expect": "slower",
    }
    assert judged(claim, record).verdict == "confirmed"
    broken = copy.deepcopy(record)
    next(cell for cell in cells(broken) if cell["kv"] == "q8_0")["quality"]["verdict"] = "fail"
    assert judged(claim, broken).verdict == "inconclusive"
    record["missing"] = [{"kind": "bench", "benchmark": "more", "model": "other", "target": "local"}]
    assert judged(claim, record).reason.endswith("but the benchmark more has no result")


def page_of(record, folder):
    render(record, folder)
    return (folder / "index.html").read_text()


def numbers(text):
    return set(re.findall(r"\d+(?:[.,]\d+)*", text))


@pytest.mark.parametrize("change", [copy.copy, crowded, with_phone_data])
@pytest.mark.slow
def test_each_number_on_the_first_screen_is_in_the_evidence_that_it_links_to(
    browser, record, tmp_path, change
):
    render(change(record), tmp_path)
    page = browser.new_page()
    page.goto((tmp_path / "index.html").as_uri())
    linked = page.locator(".card li").evaluate_all(
        """items => items.map(item => [item, item.querySelector('a') ?? item.closest('.card').querySelector('h2 a')])
        .filter(([item, link]) => link)
        .map(([item, link]) => [item.textContent, document.querySelector(link.hash).innerHTML.replace(/<[^>]*>/g, ' ')])"""
    )
    assert len(linked) > 5
    for line, evidence in linked:
        assert numbers(line) <= numbers(evidence), line


def test_each_section_opens_with_its_answer_and_a_warning_stands_once(record):
    study = Study(StudyResult(**with_phone_data(record)))
    sections = contents(study, [claims.judge(claim, study) for claim in study.record.claims]).sections
    assert all(section.answer for section in sections)
    by_title = {section.title.partition(":")[0]: section for section in sections}
    kv = by_title["KV cache"]
    assert all(word in kv.answer for word in ("decode at depth", "×", "MiB", "KL divergence"))
    assert [block.type for block in kv.blocks if block.type != "note"][0] == "figure"
    assert "Measured elsewhere, by PocketPal" in by_title["HTP against CPU"].answer
    said = [
        block.text for section in sections for block in section.blocks if getattr(block, "warning", False)
    ]
    assert said and len(said) == len(set(said))


@pytest.mark.parametrize(
    ("logs", "words"),
    [
        ([-0.2, -0.21, -0.2, -0.19], "slower"),
        ([-0.1, -0.3, -0.15, -0.25], "probably slower but not conclusively"),
        ([0.1, 0.3, 0.15, 0.25], "probably faster but not conclusively"),
        ([-0.3, 0.1, -0.2, 0.1], "not clearly different"),
    ],
)
def test_an_answer_never_contradicts_the_interval_beside_it(logs, words):
    ratio = intervals.paired_ratio(logs, comparisons=8)
    verdict = intervals.verdict(ratio.verdict_low, ratio.verdict_high, margin=0.03)
    assert speed_word(ratio.replace(verdict=verdict)) == words


def test_the_htp_leads_with_what_was_measured_and_never_with_what_ran_on_the_cpu(record):
    def answer(placed):
        result = copy.deepcopy(of_kind(record, "bench")[0])
        for cell in (cell for cell in result["cells"] if cell["status"] == "ok" and cell["kv"] == "q8_0"):
            cell |= {
                "kv": "f16",
                "mode": "accel",
                "device": "HTP0",
                "placement": {"verdict": placed, "weights_share": 1},
            }
        for comparison in result["comparisons"]:
            comparison["kind"] = "mode"
        study = Study(StudyResult(**with_phone_data(record | {"results": [result]})))
        return contents(study, []).sections[0].answer

    assert answer("accelerated").startswith("With HTP0, f16 KV in place of the CPU, decode at depth")
    assert answer("partial").startswith("Not measured: ")


def test_the_headline_has_its_weights_its_fresh_run_and_its_file(record, tmp_path):
    (advice,) = of_kind(record, "recommend")
    page = page_of(record, tmp_path)
    fresh = next(csv.DictReader((tmp_path / "tables/fresh-run.csv").open(encoding="utf-8-sig")))
    assert float(fresh["request (s)"]) == advice["winner"]["latency_s"]
    assert "q4_0 weights" in (tmp_path / "verdicts.txt").read_text().splitlines()[1]
    assert advice["engine_file"].splitlines()[-1] in page and "wins through" not in page
    own, rival = sorted(advice["selection"]["cells"], key=lambda cell: cell["id"] != advice["winner"]["id"])[
        :2
    ]
    rival |= {"time_to_first_token_s": own["time_to_first_token_s"] + 0.3, "decode_s": own["decode_s"] - 0.1}
    assert "wins through prefill: it saves 0.30 s there, and loses 0.10 s in decode" in page_of(
        record, tmp_path
    )


def test_markdown_has_the_rates_and_cuts_no_number(record, tmp_path):
    mismatch = next(each for result in of_kind(record, "check") for each in result["examples"])
    mismatch["expected"] = [29868] * 200
    record["claims"][0]["text"] = "29868 " * 200
    render(record, tmp_path)
    markdown = (tmp_path / "report.md").read_text()
    assert f"| {cells(record)[0]['tokens_per_s']:.1f} |" in markdown
    tables = "".join(path.read_text() for path in tmp_path.glob("tables/mismatches*"))
    assert "29868, 29868" in tables and not re.search(r"29868,? (2|29|298|2986)\b", markdown + tables)


def test_a_claim_about_more_threads_than_there_are_cores_is_not_settled(record):
    claim = {"text": "x", "subject": {"threads": 4}, "expect": "best"}
    ruling = judged(claim, record)
    assert (ruling.verdict, ruling.reason) == (
        "not measurable here",
        "4 threads need more than the 2 cores of this machine",
    )
    for result in of_kind(record, "bench"):
        result["machine"]["cores"] = 4
    assert judged(claim, record).verdict == "refuted"


def test_the_first_screen_holds_only_what_the_study_has(record, tmp_path):
    blank = record | {"claims": [], "results": []}
    render(blank | {"results": of_kind(record, "check")}, tmp_path)
    assert (tmp_path / "verdicts.txt").read_text().startswith("Which tokenizers are safe")
    rows = [
        (f"model-{n}", ngl, rate) for n in range(130) for ngl, rate in ((0, 100), (99, 20 if n else 100.1))
    ]
    (tmp_path / "a.md").write_text(
        "| model | backend | ngl | test | t/s |\n"
        + "".join(f"| {m} | HTP | {n} | pp8 | {r} |\n" for m, n, r in rows)
        + "| x |"
    )
    page = page_of(blank | {"results": [import_file(tmp_path / "a.md").to_dict()]}, tmp_path)
    assert (tmp_path / "verdicts.txt").read_text().startswith("What was found\n  [imported] HTP against CPU")
    assert "no result for HTP" in page and "take turns" not in page and "Skipped line 262" in page
    assert page.count(">model-129<") == 4 and "Hexagon Tensor Processor" in page
    drawn = base64.b64decode(re.search(r"image/svg\+xml;base64,([^\"]*)", page)[1]).decode()
    assert figures.ratio_colour(0.2) in drawn and figures.ratio_colour(1.001) == figures.NEUTRAL


def test_tokenizers_are_ranked_by_how_wrong_they_are_under_one_word_each(record, tmp_path):
    (minilm,) = (each for each in of_kind(record, "hunt") if each["check"] == "minilm")
    odd = [finding | {"reference_is_odd_one_out": True} for finding in minilm["findings"]]
    record["results"] += [
        minilm | {"check": "odd", "findings": odd},
        of_kind(record, "check")[0] | {"check": "broken", "identical": 3},
    ]
    assert [each.name for each in worst_first(Study(StudyResult(**record)))] == [
        "broken",
        "minilm",
        "gpt2",
        "odd",
    ]
    page = page_of(record, tmp_path)
    assert "broken, wrong on most inputs" in page and "broken: differs, wrong on most inputs" in page
    assert "odd, the reference is the odd one out" in page and "gpt2, rare inputs only" in page


def test_builds_with_different_cpu_features_get_a_warning(record, tmp_path):
    assert "CPU features" not in page_of(record, tmp_path)
    builds = of_kind(record, "bench")[0]["builds"]
    builds["other"] = builds["installed"] | {
        "features": builds["installed"]["features"].replace("AVX2 = 1", "")
    }
    assert page_of(record, tmp_path).count("other lacks AVX2") == 1


def test_metric_keys_stay_when_the_axes_change(record, tmp_path):
    render(record, tmp_path)
    whole = load(tmp_path / "metrics.json")
    measures = {"speed", "latency", "memory", "quality"}
    assert whole.keys() == {"schema_version", *measures, "mismatches", "conformance", "claims"}
    record["results"] = of_kind(record, "bench")[:1]
    render(record, tmp_path)
    part = load(tmp_path / "metrics.json")["speed"]["smollm2@local"]
    assert "tg-d2048-cpu-q4_0-q8_0" in part and part.items() < whole["speed"]["smollm2@local"].items()


def test_the_plot_files_have_the_columns_that_dvc_draws(record, tmp_path):
    render(record, tmp_path / "reports")
    plots = [
        plot for entry in yaml.safe_load((ROOT / "dvc.yaml").read_text())["plots"] for plot in entry.values()
    ]
    assert len(plots) == 2
    for plot in plots:
        ((file, label),) = plot["y"].items()
        rows = list(csv.DictReader((tmp_path / file).open()))
        assert rows and all(float(row[plot["x"]]) > 0 for row in rows)
        assert len({row[label] for row in rows}) == len(rows)


@pytest.mark.slow
def test_every_printed_repeat_command_runs_and_names_no_private_path(tiny, tiny_folder, tmp_path):
    model, tokenizer = shutil.copy(tiny, tmp_path), shutil.copytree(tiny_folder, tmp_path / "my tokenizer")
    port = shlex.join(["python", str(shutil.copy(ROOT / "examples/adapters/adapter.py", tmp_path))])
    (tmp_path / "a.md").write_text("| test | t/s |\n| tg8 | 1.5 |")
    hunt = ("hunt", "--command", port, "--tokenizer", tokenizer, "--only", "sentences")
    timing = (
        "bench",
        model,
        "--mode",
        "cpu",
        "--depth",
        0,
        "--phase",
        "decode",
        "--seconds",
        0,
        "--no-quality",
    )
    for name, command in {"hunt.json": hunt, "bench.json": timing}.items():
        edgeproof(*command, "--json", tmp_path / name, cwd=tmp_path, status=None)
    edgeproof("run", cwd=write_params(tmp_path, imports="a.md", merge=["hunt.json", "bench.json"]))
    page = html.unescape((tmp_path / "reports/index.html").read_text())
    commands = {*re.findall(r">(edgeproof [^<]+)<", page), *re.findall(r"```sh\n(.*?)```", page, re.S)}
    assert len(commands) >= 4
    for command in commands:
        assert str(tmp_path) not in command
        done = run(["sh", "-c", command], cwd=tmp_path, status=int("--command" in command))
        assert "Nothing to be done" not in done.stderr


def test_scripts_with_vowel_signs_stay_readable_and_twins_stay_apart():
    for word in ("हिन्दी", "বাংলা", "தமிழ்", "สวัสดี"):
        assert escape(word) == word
    assert [escape(text) for text in ("e\u0301", "\u093f", "\u0b95\u0bc6\u0bbe", "\u0915\u093c", "a\ufe0f")] == [
        "e\\u0301", "\\u093f", "\u0b95\u0bc6\\u0bbe", "\u0915\\u093c", "a\\ufe0f"
    ]  # fmt: skip
