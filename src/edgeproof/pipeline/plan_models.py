"""The jobs that make a study's GGUF files."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.llama import source
from edgeproof.llama.gguf_header import parts_of
from edgeproof.models.locate import HUB, SHIPPED, ModelFiles, hub_gguf, local_gguf, verify_sha256
from edgeproof.pipeline.jobs import Plan, slug
from edgeproof.pipeline.step import Input
from edgeproof.pipeline.steps.model import ModelStep
from edgeproof.pipeline.steps.weights import STORED
from edgeproof.system.files import content_key

_UNQUANTIZED_TYPES = {"f32", "bf16", "f16"}


class _Origin(NamedTuple):
    source: Input
    is_gguf: bool


class ModelPlanner:
    def __init__(self, plan: Plan, models: dict[str, schema.Model]) -> None:
        self._plan, self._models = plan, models
        self.pin = cache(ModelFiles)
        self._origin = cache(self._find_origin)
        self.by_weights = cache(self._add_weights)

    def gguf(self, hint: str, spec: str, sha256: str | None = None) -> Input:
        if spec.startswith(SHIPPED):
            name, key = f"{slug(spec.removeprefix(SHIPPED))}.gguf", content_key(spec, source.SHA256)
        elif spec.startswith(HUB):
            repo, inside = hub_gguf(spec)
            spec = key = f"{HUB}{repo.name}/{inside}@{repo.commit}"
            name = parts_of(Path(inside))[0].name.replace("{", "_").replace("}", "_")
        else:
            path = local_gguf(Path(spec).expanduser())
            if sha256:
                verify_sha256(path, sha256, spec)
            return Input.local(str(path), parts_of(path))
        step = ModelStep(action="fetch", source=Input(name=spec, key=key), sha256=sha256, name=name)
        return self._plan.add(step, slug(hint))

    def _find_origin(self, name: str) -> _Origin:
        model = self._models[name]
        folder = Path(model.source).expanduser()
        if model.revision and ("@" in model.source or folder.exists() or model.source.startswith(SHIPPED)):
            raise EdgeproofError("`revision` goes with a hub source that has no @REVISION of its own.")
        spec = f"{model.source}@{model.revision}" if model.revision else model.source
        is_gguf = spec.startswith((HUB, SHIPPED)) or folder.suffix.lower() == ".gguf" or folder.is_file()
        if is_gguf or (folder.is_dir() and not any(folder.glob("*.safetensors"))):
            return _Origin(self.gguf(name, spec, model.sha256), is_gguf=True)
        if model.sha256:
            raise EdgeproofError("`sha256` pins a GGUF. Pin a model that is converted with `revision`.")
        files = self.pin(spec)
        if files.repo:
            return _Origin(Input(name=files.pinned, key=files.pinned), is_gguf=False)
        read = (path for path in folder.iterdir() if path.suffix in (".safetensors", ".json", ".jinja"))
        return _Origin(Input.local(files.pinned, sorted(read)), is_gguf=False)

    def _in_weights(self, name: str, weights: str) -> Input:
        origin = self._origin(name)
        step = ModelStep(
            action="quantize" if origin.is_gguf else "convert",
            source=origin.source,
            weights=weights,
            name=f"{slug(name, weights)}.gguf",
        )
        return self._plan.add(step, slug(name))

    def _add_weights(self, name: str) -> dict[str, Input]:
        """The model's files, by weight type."""
        origin, listed = self._origin(name), self._models[name].weights
        if origin.is_gguf and not listed:
            return {STORED: origin.source}
        return {weights: self._in_weights(name, weights) for weights in listed or ["f16"]}

    def unquantized(self, name: str) -> Input | None:
        """What its weight types are scored against, where that is not one of them."""
        model = self._models[name]
        if model.unquantized:
            return self.gguf(name, model.unquantized)
        if not model.weights or _UNQUANTIZED_TYPES & set(model.weights):
            return None
        origin = self._origin(name)
        return origin.source if origin.is_gguf else self._in_weights(name, "f16")
