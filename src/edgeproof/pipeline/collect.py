"""Gathering a study's current results, and rendering the report when they have changed."""

from pathlib import Path

from edgeproof import results
from edgeproof.files import PACKAGE, Record, content_key, sha256, tree_key, write_text
from edgeproof.pipeline.jobs import Job, Plan

REPORTS = Path("reports")
_FINGERPRINT = REPORTS / ".fingerprint"
_PRODUCTS = (
    "index.html",
    "report.md",
    "results.json",
    "metrics.json",
    "junit.xml",
    "tables",
    "plots",
    "engine",
)


def _merged_files(plan: Plan) -> list[Path]:
    return [results.study_file(Path(path).expanduser()) for path in plan.report["merge"]]


def report_inputs_key(plan: Plan) -> str:
    """Everything that shapes the report but the contents of this study's results."""
    code = tree_key([PACKAGE / "report", PACKAGE / "verdicts", *sorted(PACKAGE.glob("*.py"))])
    return content_key(
        plan.report, [job.output for job in plan.reported()], tree_key(_merged_files(plan)), code
    )


def _fingerprint(plan: Plan) -> str:
    files = [path for job in plan.reported() for path in (Path(job.output), *job.siblings()) if path.exists()]
    return content_key(
        report_inputs_key(plan), list(map(sha256, files)), tree_key(REPORTS / name for name in _PRODUCTS)
    )


def report_is_current(plan: Plan) -> bool:
    """The fingerprint covers the report's own files too, so a checkout or an edit cannot leave it lying."""
    return _FINGERPRINT.exists() and _FINGERPRINT.read_bytes() == _fingerprint(plan).encode()


def _results_of(job: Job) -> list[Record]:
    """The job's own result, and the newest from each other machine."""
    others = sorted(map(results.load_intact, job.siblings()), key=lambda result: result["measured_at"])
    own = [results.load_intact(Path(job.output))] if Path(job.output).exists() else []
    return list({result.get("machine", {}).get("id"): result for result in others + own}.values())[::-1]


def current_files(plan: Plan) -> set[Path]:
    return {Path(result["file"]) for job in plan.reported() for result in _results_of(job)}


def collect(plan: Plan) -> Record:
    found = {job.output: _results_of(job) for job in plan.reported()}
    study = {key: plan.report[key] for key in ("title", "claims", "accept")}
    study["results"] = [result for each in found.values() for result in each]
    study["missing"] = [{"kind": job.rule, **job.labels} for job in plan.reported() if not found[job.output]]
    return results.merge_studies([study, *map(results.load_study, _merged_files(plan))])


def render_report(plan: Plan) -> None:
    from edgeproof.report.render import render

    render(collect(plan), REPORTS)
    write_text(_FINGERPRINT, _fingerprint(plan))
