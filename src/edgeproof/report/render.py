"""From a study's results to the files in reports/."""

import base64
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import jinja2

from edgeproof.report import exports
from edgeproof.report.contents import Contents, contents
from edgeproof.report.document import BADGE_COLUMNS, tone
from edgeproof.report.junit import junit
from edgeproof.report.metrics import metrics
from edgeproof.report.names import engine_file_name, file_stem
from edgeproof.results.bench import RecommendResult
from edgeproof.results.store import sealed
from edgeproof.results.study import StudyResult
from edgeproof.system.commands import shareable
from edgeproof.system.files import write_json, write_text
from edgeproof.system.text import printable
from edgeproof.verdicts import claims, gate
from edgeproof.verdicts.study import Study

PULL_REQUEST_CHARACTERS = 60_000  # GitHub takes 65,536.
_GENERATED = {"tables": "*.csv", "plots": "*.csv", "engine": "*.conf"}


def _markdown(text: object) -> str:
    """Inert on GitHub too: no markup, no link, and no mention of a person or an issue."""
    text = (
        re.sub(r"[\\`*_\[\]|~$!#]", r"\\\g<0>", printable(text))
        .replace("&", "&amp;")
        .replace("<", "&lt;")
        .replace(">", "&gt;")
    )
    return re.sub(r"(@|#|:(?=//)|\bwww(?=\.))", "\\1&#8203;", text)


_ESCAPES: dict[str, Callable[[object], str]] = {".html": printable, ".md": _markdown, ".txt": printable}


def _data_uri(text: str, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(text.encode(errors='backslashreplace')).decode()}"


def _page(name: str, **content: object) -> str:
    escape = _ESCAPES[Path(name).suffix]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgeproof.report"),
        autoescape=name.endswith(".html"),
        # Every value passes through this, so none can be forgotten. Only what a template has made is let by.
        finalize=lambda value: value if hasattr(value, "__html__") else escape(value),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals |= {
        "tone": tone,
        "stem": file_stem,
        "shareable": shareable,
        "data_uri": _data_uri,
        "BADGE_COLUMNS": BADGE_COLUMNS,
    }
    environment.globals["runs"] = lambda blocks: [
        (kind, list(run)) for kind, run in groupby(blocks, lambda block: block.type)
    ]
    return environment.get_template(f"{name}.j2").render(**content)


def _markdown_page(title: str, report: Contents) -> str:
    """The fullest version that fits in a comment on a pull request."""
    current_sections = [section for section in report.sections if not section.is_outdated]
    short_cards = [replace(card, lists_all=False) for card in report.cards]
    for version in (
        report,
        report._replace(sections=current_sections),
        report._replace(sections=[]),
        report._replace(sections=[], cards=short_cards),
    ):
        page = _page("report.md", title=title, **version._asdict())
        if len(page) <= PULL_REQUEST_CHARACTERS:
            break
    return page


def _engine_file(advice: RecommendResult, folder: Path, model_files: Mapping[tuple[str, str], Path]) -> str:
    """It also says where the study keeps the model, so that it loads from where it is written."""
    text, winner = advice.engine_file or "", advice.winner
    path = winner and model_files.get((advice.model, advice.models[winner.configuration.weights].file))
    return f"{text}model_folder={os.path.relpath(path.parent, folder / 'engine')}\n" if path else text


def render(
    record: StudyResult, folder: Path, model_files: Mapping[tuple[str, str], Path] | None = None
) -> None:
    """`model_files` are by the model's name and the file's."""
    study = Study(record)
    rulings = [claims.judge(claim, study) for claim in record.claims]
    report = contents(study, rulings)
    files = exports.plot_data(study) | {"junit.xml": junit(gate.examine(study))}
    for table in (table for section in report.sections for table in section.tables()):
        stem = file_stem(table.name)
        table.name = (
            f"tables/{stem}.csv" if f"tables/{stem}.csv" not in files else f"tables/{stem}-{len(files)}.csv"
        )
        files[table.name] = "\ufeff" + exports.to_csv(table.frame)  # Without the mark, Excel misreads UTF-8.
    for subject in study.subjects:
        if (advice := subject.recommendation) and advice.engine_file:
            files[engine_file_name(subject)] = _engine_file(advice, folder, model_files or {})
    content = {"title": record.title, "files": files, **report._asdict()}
    files["report.md"] = _markdown_page(record.title, report)
    files["verdicts.txt"] = _page("verdicts.txt", **content)
    files["results.json"] = json.dumps(sealed(record).to_dict(), allow_nan=False) + "\n"
    files["index.html"] = _page("index.html", **content)
    _remove_earlier_files(folder, files)
    write_json(folder / "metrics.json", metrics(study, rulings))
    for name, text in files.items():
        write_text(folder / name, text)


def _remove_earlier_files(folder: Path, files: dict[str, str]) -> None:
    was_a_report = (folder / "results.json").exists()
    for name, pattern in _GENERATED.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for path in (folder / name).glob(pattern) if was_a_report else ():
            if f"{name}/{path.name}" not in files:
                path.unlink()
