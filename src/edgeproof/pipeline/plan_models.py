"""The jobs that make a study's GGUF files."""

from functools import cache
from pathlib import Path

from edgeproof.config import schema
from edgeproof.errors import EdgeproofError
from edgeproof.jobs.convert import ConvertSpec, names_a_gguf
from edgeproof.llama import source as llama_source
from edgeproof.llama.gguf_header import parts_of
from edgeproof.models.hub import verify_sha256
from edgeproof.models.locate import HUB, SHIPPED, ModelFiles, hub_gguf, local_gguf
from edgeproof.pipeline.job import Input, slug
from edgeproof.pipeline.job_list import JobList
from edgeproof.system.files import content_key

_UNQUANTIZED_TYPES = {"f32", "bf16", "f16"}


class ModelPlanner:
    def __init__(self, jobs: JobList, models: dict[str, schema.Model]) -> None:
        self._jobs, self.entries = jobs, models
        self.pin = cache(ModelFiles)  # It asks the hub which commit a branch is at.
        self._source = cache(self._find_source)
        self.files_of = cache(self._add_files)

    def _add(self, hint: str, source: Input, file_name: str, **settings: str | None) -> Input:
        spec = ConvertSpec.from_options({"source": source.name, "output": file_name, **settings})
        return self._jobs.add("model", spec, slug(hint), {"source": source}, file_name=file_name)

    def gguf(self, hint: str, name: str, sha256: str | None = None) -> Input:
        """A local GGUF is used where it lies. Any other is copied into data/models."""
        if name.startswith(SHIPPED):
            source = Input.fixed(name, content_key(name, llama_source.SHA256))
            return self._add(hint, source, f"{slug(name.removeprefix(SHIPPED))}.gguf", sha256=sha256)
        if name.startswith(HUB):
            repo, inside = hub_gguf(name)
            source = Input.fixed(f"{HUB}{repo.name}/{inside}@{repo.commit}")
            # Snakemake would read braces as a wildcard.
            file_name = parts_of(Path(inside))[0].name.replace("{", "_").replace("}", "_")
            return self._add(hint, source, file_name, sha256=sha256)
        path = local_gguf(Path(name).expanduser())
        if sha256:
            verify_sha256(path, sha256, name)
        return Input.local(str(path), parts_of(path))

    def _is_gguf(self, name: str) -> bool:
        return names_a_gguf(self.entries[name].source)

    def _find_source(self, name: str) -> Input:
        model = self.entries[name]
        folder = Path(model.source).expanduser()
        if model.revision and ("@" in model.source or folder.exists() or model.source.startswith(SHIPPED)):
            raise EdgeproofError("`revision` goes with a hub source that has no @REVISION of its own.")
        source = f"{model.source}@{model.revision}" if model.revision else model.source
        if self._is_gguf(name):
            return self.gguf(name, source, model.sha256)
        if model.sha256:
            raise EdgeproofError("`sha256` pins a GGUF. Pin a model that is converted with `revision`.")
        files = self.pin(source)
        if files.repo:
            return Input.fixed(files.pinned)
        read = (path for path in folder.iterdir() if path.suffix in (".safetensors", ".json", ".jinja"))
        templates = map(files.required, files.named_template_files())
        return Input.local(files.pinned, [*sorted(read), *templates])

    def _in_weights(self, name: str, weights: str) -> Input:
        return self._add(name, self._source(name), f"{slug(name, weights)}.gguf", weights=weights)

    def _add_files(self, name: str) -> list[Input]:
        """One for each of the model's weight types."""
        listed = self.entries[name].weights
        if self._is_gguf(name) and not listed:
            return [self._source(name)]
        return [self._in_weights(name, weights) for weights in listed or ["f16"]]

    def named(self, name: str) -> Input:
        """An entry of `models` in its first weight type, or else a GGUF."""
        if name in self.entries:
            return self.files_of(name)[0]
        return self.gguf(Path(name.removeprefix(SHIPPED)).name, name)

    def unquantized(self, name: str) -> Input | None:
        """What its weight types are scored against, where that is not one of them."""
        model = self.entries[name]
        if model.unquantized:
            return self.gguf(name, model.unquantized)
        if not model.weights or _UNQUANTIZED_TYPES & set(model.weights):
            return None
        return self._source(name) if self._is_gguf(name) else self._in_weights(name, "f16")
