"""Running one job, so that what is stored under a key was made from the inputs that the key names."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from edgeproof.errors import EdgeproofError
from edgeproof.llama.gguf_header import parts_of
from edgeproof.pipeline.jobs import Job, Plan, digest_file
from edgeproof.pipeline.step import Step
from edgeproof.pipeline.steps.timing import JOURNALS
from edgeproof.results import store
from edgeproof.results.record import Result
from edgeproof.system.children import follow_parent
from edgeproof.system.files import files_under, read_text, remove, tree_key, write_text
from edgeproof.system.locks import THIS_MACHINE, target_lock
from edgeproof.system.progress import FOLLOWED_VARIABLE, notify


def _require_intact(path: Path) -> None:
    if digest_file(path).exists() and read_text(digest_file(path)) != tree_key(parts_of(path)):
        raise store.damaged(path)


def _stamps(paths: list[Path]) -> dict[Path, tuple[int, int]]:
    """A file that is swapped and swapped back has its old contents, but not its old change time."""
    statuses = {file: file.stat() for path in paths for file in files_under(path)}
    return {file: (status.st_ino, status.st_ctime_ns) for file, status in statuses.items()}


@contextmanager
def _inputs_as_planned(step: Step, output: Path) -> Iterator[None]:
    def changed(paths: object) -> EdgeproofError:
        return EdgeproofError(
            f"{paths} changed after the study was planned, so nothing was stored. Run again."
        )

    watched = [each for each in step.inputs() if each.files]
    paths = [Path(file) for each in watched for file in each.files]
    before = _stamps(paths)
    for each in step.inputs():
        if each.is_made:
            _require_intact(each.path)
        if each.files and tree_key(map(Path, each.files)) != each.files_key:
            raise changed(" or ".join(each.files[:5]))
    yield
    if touched := {file for file, _ in before.items() ^ _stamps(paths).items()}:
        remove(JOURNALS / output.name)
        if not step.result:
            remove(output)
        raise changed(min(touched))


def evaluate(job: Job) -> Result | None:
    """Run the job. A result is returned, with its labels, and not stored."""
    step, output = job.step, Path(job.output)
    # A step that has this machine to itself takes the lock when it opens its deployment.
    lock = nullcontext() if step.occupies == THIS_MACHINE else target_lock(THIS_MACHINE, timing=False)
    with lock, _inputs_as_planned(step, output):
        result = step.run(output)
    repeat = shlex.join(["edgeproof", "run", "--force", job.output])
    return result.replace(**job.labels, file=job.output, command=repeat) if result else None


def run_job(job: Job) -> None:
    path = Path(job.output)
    digest_file(path).unlink(missing_ok=True)
    if result := evaluate(job):
        store.save(path, store.measurements_only(result))
        remove(JOURNALS / path.name)
    elif job.step.suffix:
        write_text(digest_file(path), tree_key(parts_of(path)))


def run_step(output: str) -> None:
    from edgeproof.pipeline.reporting import REPORTS, render_report

    follow_parent()
    os.environ.pop(FOLLOWED_VARIABLE, None)  # The programs under test may be edgeproof too.
    notify("started", output)
    try:
        plan = Plan.load()
        if Path(output).parent == REPORTS:
            with target_lock(THIS_MACHINE, timing=False):
                render_report(plan)
        else:
            run_job(plan.job(output))
    finally:
        notify("ended", output)
