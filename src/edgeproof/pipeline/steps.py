"""Running one job of the plan. Imports are late, so that each step pays only for its own."""

import shlex
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from edgeproof import results
from edgeproof.children import die_with_parent
from edgeproof.files import Record, atomic, read_text, tree_key, write_text
from edgeproof.llama.gguf_header import parts_of
from edgeproof.llama.native import Build
from edgeproof.locks import target_lock
from edgeproof.pipeline.collect import REPORTS, render_report
from edgeproof.pipeline.jobs import WORK, Job, Plan

if TYPE_CHECKING:
    from edgeproof.bench.rig import Rig
    from edgeproof.conformance.candidates import Candidate


def _model(job: Job) -> None:
    from edgeproof.models.convert import convert
    from edgeproof.models.locate import find_gguf
    from edgeproof.models.quantize import quantize, stored_weight_type

    spec, output = job.spec, Path(job.output)
    if "convert" in spec:
        convert(spec["convert"], output, spec["weights"])
        return
    stored = find_gguf(spec.get("fetch") or spec["quantize"], spec.get("sha256"))
    if "quantize" in spec and (stored_weight_type(stored) != spec["weights"] or len(parts_of(stored)) > 1):
        with atomic(output) as partial:
            quantize(stored, partial, spec["weights"])
        return
    # The first part is the job's output, so it comes last.
    for part, copy in reversed(list(zip(parts_of(stored), parts_of(output), strict=True))):
        with atomic(copy) as partial:
            shutil.copyfile(part, partial)


def _corpus(spec: Record) -> Path | None:
    return Path(spec["corpus"]).expanduser() if spec["corpus"] else None


def _reference(job: Job) -> None:
    from edgeproof.conformance.export import write_reference
    from edgeproof.conformance.protocol import PAIR, Mode

    spec = job.spec
    write_reference(
        spec["tokenizer"], Path(job.output), _corpus(spec), PAIR if spec["pairs"] else Mode(), spec["column"]
    )


def _candidate(spec: Record) -> "Candidate":
    from edgeproof.conformance.candidates import open_candidate

    return open_candidate(
        **{key: spec[key] for key in ("model", "command", "decode_command", "tokenizer", "pairs", "timeout")}
    )


def _check(job: Job) -> Record:
    from edgeproof.conformance.check import check

    with _candidate(job.spec) as candidate:
        return check(candidate, Path(job.spec["reference"]), keep=100)


def _audit(job: Job) -> Record:
    from edgeproof.conformance.audit import audit

    return audit(Path(job.spec["model"]), job.spec["tokenizer"])


def _hunt_shard(job: Job) -> Record:
    from edgeproof.conformance.hunt import hunt
    from edgeproof.conformance.reference import Reference

    spec = job.spec
    options = {
        "seed": spec["seed"],
        "corpus": _corpus(spec),
        "column": spec["column"],
        "shard": (spec["shard"], spec["shards"]),
    }
    with _candidate(spec) as candidate:
        return hunt(
            candidate, Reference(spec["tokenizer"]), spec["hunt_seconds"], pairs=spec["pairs"], **options
        )


def _hunt(job: Job) -> Record:
    from edgeproof.conformance.hunt import merge_shards

    return merge_shards([results.load_intact(Path(shard)) for shard in job.inputs])


def _native(job: Job) -> None:
    Build.of(job.spec["build"]).make()
    write_text(Path(job.output), "")


@contextmanager
def _rig(job: Job) -> Iterator["Rig"]:
    from edgeproof.bench.rig import open_rig
    from edgeproof.config.schema import Target
    from edgeproof.models.quantize import stored_weight_type
    from edgeproof.pipeline.planner import STORED

    spec = job.spec
    models = {
        stored_weight_type(Path(p)) if weights == STORED else weights: Path(p)
        for weights, p in spec["models"].items()
    }
    builds = {name: Build.of(settings) for name, settings in spec["builds"].items()}
    with open_rig(
        Target(**spec["target"]), models, builds, spec["quality"]["text"], spec["settings"]["timeout"]
    ) as rig:
        yield rig


def _journal(job: Job) -> Path:
    return WORK / "journals" / Path(job.output).name


def _bench(job: Job) -> Record:
    from edgeproof.bench.benchmark import run_benchmark
    from edgeproof.config.schema import Benchmark, Quality

    with _rig(job) as rig:
        return run_benchmark(
            rig, Benchmark(**job.spec["settings"]), Quality(**job.spec["quality"]), _journal(job)
        )


def _recommend(job: Job) -> Record:
    from edgeproof.bench.recommend import recommend
    from edgeproof.config.schema import Workload

    cells = [cell for path in job.spec["benchmarks"] for cell in results.load_intact(Path(path))["cells"]]
    with _rig(job) as rig:
        return recommend(rig, Workload(**job.spec["settings"]), cells, _journal(job))


def _import(job: Job) -> Record:
    from edgeproof.bench.importers import import_file

    return import_file(Path(job.spec["file"]).expanduser())


_STEPS = {
    "model": _model,
    "reference": _reference,
    "check": _check,
    "audit": _audit,
    "hunt_shard": _hunt_shard,
    "hunt": _hunt,
    "native": _native,
    "bench": _bench,
    "recommend": _recommend,
    "import": _import,
}


def digest_file(path: Path) -> Path:
    """Models and TSVs cannot hold their own checksum, so it lies beside them."""
    return path.with_name(path.name + ".digest")


def _require_intact(path: Path) -> None:
    if digest_file(path).exists() and read_text(digest_file(path)) != tree_key(parts_of(path)):
        raise results.damaged(path)


def run_step(output: str) -> None:
    die_with_parent(signal.SIGTERM)
    plan, path = Plan.load(), Path(output)
    if path.parent == REPORTS:
        with target_lock("local", timing=False):
            render_report(plan)
        return
    job = plan.job(output)
    times_this_machine = job.spec.get("target", {}).get("kind") == "local"
    with nullcontext() if times_this_machine else target_lock("local", timing=False):
        for needed in job.inputs:
            _require_intact(Path(needed))
        digest_file(path).unlink(missing_ok=True)
        result = _STEPS[job.rule](job)
    if result is not None:
        repeat = shlex.join(["edgeproof", "run", "--force", output])
        results.save(path, job.rule, result | job.labels | {"file": output, "command": repeat})
        _journal(job).unlink(missing_ok=True)
    elif job.rule != "native":
        write_text(digest_file(path), tree_key(parts_of(path)))
