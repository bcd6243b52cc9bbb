"""Finding the stored files that the current params.yaml no longer uses."""

from pathlib import Path

from edgeproof.llama.gguf_header import parts_of
from edgeproof.pipeline.collect import current_files
from edgeproof.pipeline.jobs import RULES, WORK, Plan
from edgeproof.pipeline.steps import digest_file


def superseded(plan: Plan) -> list[Path]:
    """Only files that carry one of our keys: whatever else a user keeps under data/ is not ours to remove."""
    kept = current_files(plan)
    for job in plan.jobs.values():
        output = Path(job.output)
        kept |= {*parts_of(output), digest_file(output), WORK / "journals" / output.name}
        named = [
            *job.spec.get("models", {}).values(),
            *(job.spec.get(key) for key in ("model", "quantize", "corpus", "file")),
        ]
        kept |= {part for path in named if path for part in parts_of(Path(path))}
    keyed = "*-" + "[0-9a-f]" * 12
    folders = [Path(folder) for folder, _ in RULES.values()] + [WORK / "journals"]
    found = {
        path
        for folder in folders
        for glob in (keyed, f"{keyed}.*", f"{keyed}/*")
        for path in folder.glob(glob)
    }
    resolved = {path.resolve() for path in kept}
    return sorted(path for path in found if path.is_file() and path.resolve() not in resolved)


def delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
        if path.parent.parent == Path(RULES["model"][0]) and not any(path.parent.iterdir()):
            path.parent.rmdir()
