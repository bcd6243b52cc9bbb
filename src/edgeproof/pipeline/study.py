"""A study folder: starting one, and running it."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import BUNDLE, read_text, write_text

_PHONE_TEMPLATE = Path(__file__).with_name("phone.yaml.jinja")
_IGNORES = {
    ".gitignore": ["/.snakemake/", "/logs/", "/data/*", "/reports/*"],
    ".dvcignore": [".*.partial"],
}


def phone_params(model: str, release: str | None) -> str:
    """The text of a params.yaml that needs no edits. The release is named in it, so that the study repeats."""
    from jinja2 import Template

    from edgeproof.config.load import from_options
    from edgeproof.config.schema import BuildSettings
    from edgeproof.llama.release import latest_tag

    path = Path(model).expanduser()
    is_gguf = ".gguf" in model.lower() or any(path.glob("*.gguf"))
    if is_gguf and not path.exists() and not model.startswith("hf:"):
        raise EdgeproofError(f"{model}: no such file. A GGUF on the hub is hf:OWNER/REPO/FILE.gguf.")
    tag = from_options(BuildSettings, {"release": release or latest_tag()}).release
    source = str(path.absolute()) if path.exists() else model
    template = Template(read_text(_PHONE_TEMPLATE), trim_blocks=True, keep_trailing_newline=True)
    # A JSON string is a YAML string, whatever it holds.
    return template.render(
        source=json.dumps(source, ensure_ascii=False), release=json.dumps(tag), is_gguf=is_gguf
    )


def init(folder: Path, params: str | None = None) -> None:
    """`params` is the text of params.yaml, if not the default study's."""
    for name in ("params.yaml", "dvc.yaml"):
        if (folder / name).exists():
            raise EdgeproofError(
                f"{folder / name} already exists, and is left as it is. Choose another folder."
            )
    write_text(folder / "params.yaml", params or read_text(BUNDLE / "params.yaml"))
    write_text(folder / "dvc.yaml", read_text(BUNDLE / "dvc.yaml"))
    for name, lines in _IGNORES.items():
        existing = read_text(folder / name).splitlines() if (folder / name).exists() else []
        write_text(
            folder / name, "\n".join(existing + [line for line in lines if line not in existing]) + "\n"
        )
    _init_dvc(folder)


def _init_dvc(folder: Path) -> None:
    from dvc.repo import Repo

    if (folder / ".dvc").exists():
        return
    # DVC needs git for its history, experiments and diffs; without git it still runs the pipeline.
    has_git = shutil.which("git") is not None
    if has_git and subprocess.run(["git", "rev-parse"], cwd=folder, capture_output=True).returncode:
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    os.environ["DVC_NO_ANALYTICS"] = "1"
    nested = has_git and not (folder / ".git").exists()
    with Repo.init(str(folder), no_scm=not has_git, subdir=nested) as repo, repo.config.edit() as config:
        config["core"] |= {"analytics": False, "check_update": False}


def run(arguments: Sequence[str]) -> NoReturn:
    """Become Snakemake, so that signals reach it and nothing stands between to be orphaned."""
    own = ["--snakefile", str(BUNDLE / "Snakefile"), "--workflow-profile", str(BUNDLE / "profiles/default")]
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", *own, *arguments])
