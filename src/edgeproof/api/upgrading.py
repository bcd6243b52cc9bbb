"""Holding a new build or model file against the old one."""

from pathlib import Path

from edgeproof.api.places import build_named, target_named
from edgeproof.bench.deployment import deploy
from edgeproof.bench.plan import check_size
from edgeproof.bench.upgrade import run_upgrade
from edgeproof.config import schema
from edgeproof.config.load import from_options
from edgeproof.errors import EdgeproofError, explaining_os_errors
from edgeproof.models.locate import find_gguf
from edgeproof.models.quantize import stored_weight_type
from edgeproof.results.bench import BenchResult
from edgeproof.verdicts.judge import judge
from edgeproof.verdicts.sides import NEW, OLD


@explaining_os_errors()
def upgrade(
    model: str | Path,
    new_model: str | Path | None = None,
    *,
    build: str | Path | None = None,
    new_build: str | Path | None = None,
    target: str | None = None,
    text: str | Path | None = None,
    quality: bool = True,
    max_bits_per_byte: float | str | None = None,
    **settings: object,
) -> BenchResult:
    """`settings` are the keys of an upgrade in params.yaml. The result's `faults` is empty if the new side passes."""
    if (new_model is None) == (new_build is None):
        raise EdgeproofError("Name one thing that is new: a second model, or --new-build.")
    checked = from_options(schema.Upgrade, settings | {"new_model" if new_model else "new_build": NEW})
    limits = from_options(
        schema.Quality, {"tokens": None if quality else 0, "max_bits_per_byte": max_bits_per_byte}
    )
    check_size(checked, 2)
    path, place = find_gguf(str(model)), target_named(target)
    old_build = build or place.build
    if new_model:
        models = {OLD: path, NEW: find_gguf(str(new_model))}
        builds, names = {Path(old_build).name or "build": build_named(old_build)}, (model, new_model)
    else:
        models = {stored_weight_type(path): path}
        builds = {OLD: build_named(old_build), NEW: build_named(str(new_build))}
        names = (old_build, str(new_build))
    with deploy(place, models, builds, str(text) if text else None, checked.timeout) as deployment:
        result = run_upgrade(deployment, checked, limits, (str(names[0]), str(names[1])))
    return judge(result.replace(benchmark="upgrade", model=path.stem, target=target or "local"))
