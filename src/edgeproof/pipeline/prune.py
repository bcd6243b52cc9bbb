"""Finding the stored files that the current params.yaml no longer uses."""

from pathlib import Path

from edgeproof.llama.gguf_header import parts_of
from edgeproof.pipeline.collect import from_other_machines
from edgeproof.pipeline.jobs import Plan, digest_file
from edgeproof.pipeline.steps import STEPS
from edgeproof.pipeline.steps.model import ModelStep
from edgeproof.pipeline.steps.timing import JOURNALS


def superseded(plan: Plan) -> list[Path]:
    """Only files that carry one of our keys: whatever else a user keeps under data/ is not ours to remove."""
    kept = {Path(str(result.file)) for job in plan.reported for result in from_other_machines(job)}
    for job in plan.jobs.values():
        output = Path(job.output)
        kept |= {*parts_of(output), digest_file(output), JOURNALS / output.name}
        kept |= {Path(file) for each in job.step.inputs() for file in each.files}
    keyed = "*-" + "[0-9a-f]" * 12
    folders = [*(Path(kind.folder) for kind in STEPS.values()), JOURNALS]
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
        if path.parent.parent == Path(ModelStep.folder) and not any(path.parent.iterdir()):
            path.parent.rmdir()
