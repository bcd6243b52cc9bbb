"""The stored sample study, variants of it, and its report."""

from support import SAMPLES, shared

from edgeproof.bench.importers import import_file
from edgeproof.report import render as rendering
from edgeproof.report.contents import contents
from edgeproof.results.study import StudyResult
from edgeproof.verdicts import claims, gate
from edgeproof.verdicts.loading import load_study
from edgeproof.verdicts.study import Study

HOSTILE = "=cmd|' /C calc'!A0 </td><img src=//x.example onerror=alert(1)> "
HOSTILE += "$\\frac{1$ [a](http://x.example) @someone \u202e\x00\n# 日本"


def sample():
    """The judged sample as JSON. A test may change its verdicts, which nothing here judges again."""
    return load_study(SAMPLES / "v1" / "results.json").to_dict()


def render(record, folder):
    rendering.render(StudyResult(**record), folder)


def of_kind(record, kind):
    return [result for result in record["results"] if result["kind"] == kind]


def cells(record):
    return [cell for result in of_kind(record, "bench") for cell in result["cells"] if cell["status"] == "ok"]


def page_of(record, folder):
    render(record, folder)
    return (folder / "index.html").read_text()


def contents_of(record):
    study = Study(StudyResult(**record))
    judged = [claims.judge(claim, study) for claim in study.record.claims]
    return contents(study, judged, gate.Answer(gate.examine(study)))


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
