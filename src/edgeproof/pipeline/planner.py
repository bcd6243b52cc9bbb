"""From params.yaml to a Plan. Each key covers a step's settings, its inputs' keys and its source."""

import shlex
from collections.abc import Callable
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from edgeproof.bench.plan import check_size
from edgeproof.config import schema
from edgeproof.conformance.candidates import GREEDY, PYTHON, split_command
from edgeproof.errors import EdgeproofError
from edgeproof.files import PACKAGE, Record, content_key, tree_key
from edgeproof.llama import source
from edgeproof.llama.gguf_header import parts_of
from edgeproof.llama.native import Build
from edgeproof.machine import this_machine
from edgeproof.models.locate import HUB, SHIPPED, ModelFiles, hub_gguf, local_gguf, verify_sha256
from edgeproof.pipeline.jobs import Plan, slug

MAX_JOBS = 20_000
STORED = "stored"
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
_OUR_FOLDERS = ("data", "reports", "logs", ".venv", ".git", ".dvc", ".snakemake")


class Artefact(NamedTuple):
    """A file that steps read, the key of its contents, and the outputs that must exist first."""

    path: str
    key: str
    inputs: list[str]


@cache
def _code(*parts: str) -> str:
    return tree_key(PACKAGE / part for part in parts)


def _file_key(path: str | None) -> str | None:
    if path is not None and not Path(path).expanduser().exists():
        raise EdgeproofError(f"{path}: no such file.")
    return path and tree_key([Path(path).expanduser()])


def _files_named_by(check: schema.Check) -> list[Path]:
    """The parts of the study that a candidate's command mentions. Editing one of them repeats the check."""
    words = [
        word
        for command in (check.command, check.decode_command)
        if command
        for word in split_command(command)
    ]
    if check.model and check.model.startswith(PYTHON):
        module = check.model.split(":")[1]
        words += [module, module.split(".")[0], module.split(".")[0] + ".py"]
    found = []
    for path in (
        Path(part) for word in words for part in word.replace("=", ":").split(":") if 0 < len(part) < 250
    ):
        is_own_folder = path.parts and not path.is_absolute() and path.parts[0] not in ("..", *_OUR_FOLDERS)
        if path.is_file() or (is_own_folder and path.is_dir()):
            found.append(path)
    # `java -cp . Adapter` names a class, not a file.
    return found + [
        path for word in words if word.isidentifier() for path in sorted(Path().glob(f"{word}*.class"))
    ]


class Planner:
    def __init__(self, params: schema.Params) -> None:
        self._params = params
        self._plan = Plan()
        self._pin = cache(ModelFiles)
        self._model = cache(self._add_model)
        self._build = cache(self._add_build)

    def plan(self) -> Plan:
        params = self._params
        sections: dict[str, Callable[[str], object]] = {"models": self._model, "checks": self._add_check}
        for section, add in sections.items():
            for name in getattr(params, section):
                try:
                    add(name)
                except EdgeproofError as error:
                    raise EdgeproofError(f"params.yaml: {section}.{name}: {error}") from None
        self._add_timings()
        for path in params.imports:
            key = content_key(_file_key(path), path, _code("bench/importers", "verdicts/placement.py"))
            self._plan.add("import", f"{slug(Path(path).stem)}-{key}.json", [], {"file": path})
        self._plan.report = {
            "title": params.title,
            "claims": [claim.model_dump(exclude_none=True) for claim in params.claims],
            "accept": {name: check.accept for name, check in params.checks.items()},
            "merge": params.merge,
        }
        return self._plan

    def _gguf(self, name: str, spec: str, sha256: str | None = None) -> Artefact:
        if spec.startswith(SHIPPED):
            file, key = f"{slug(spec.removeprefix(SHIPPED))}.gguf", content_key(spec, source.SHA256)
        elif spec.startswith(HUB):
            repo, inside = hub_gguf(spec)
            spec = f"{HUB}{repo.name}/{inside}@{repo.commit}"
            file, key = (
                parts_of(Path(inside))[0].name.replace("{", "_").replace("}", "_"),
                content_key(spec, sha256),
            )
        else:
            path = local_gguf(Path(spec).expanduser())
            if sha256:
                verify_sha256(path, sha256, spec)
            return Artefact(str(path), tree_key(parts_of(path)), [])
        output = self._plan.add("model", f"{slug(name)}-{key}/{file}", [], {"fetch": spec, "sha256": sha256})
        return Artefact(output, key, [output])

    def _add_model(self, name: str) -> dict[str, Artefact]:
        """The model's files, by weight type."""
        model = self._params.models[name]
        folder = Path(model.source).expanduser()
        if model.revision and ("@" in model.source or folder.exists() or model.source.startswith(SHIPPED)):
            raise EdgeproofError("`revision` goes with a hub source that has no @REVISION of its own.")
        spec = f"{model.source}@{model.revision}" if model.revision else model.source
        is_gguf = spec.startswith((HUB, SHIPPED)) or folder.suffix.lower() == ".gguf" or folder.is_file()
        if is_gguf or (folder.is_dir() and not any(folder.glob("*.safetensors"))):
            stored = self._gguf(name, spec, model.sha256)
            if not model.weights:
                return {STORED: stored}
            step, origin, inputs = {"quantize": stored.path}, stored.key, stored.inputs
        elif model.sha256:
            raise EdgeproofError("`sha256` pins a GGUF. Pin a model that is converted with `revision`.")
        else:
            files = self._pin(spec)
            step, inputs = {"convert": files.pinned}, []
            origin = (
                files.pinned
                if files.repo
                else tree_key(sorted(path for path in folder.iterdir() if path.is_file()))
            )
        made = {}
        for weights in model.weights or ["f16"]:
            key = content_key(origin, weights, _code("models"), source.VERSION, version("gguf"))
            output = self._plan.add(
                "model", f"{slug(name)}-{key}/{slug(name, weights)}.gguf", inputs, step | {"weights": weights}
            )
            made[weights] = Artefact(output, key, [output])
        return made

    def _candidate(self, check: schema.Check) -> Artefact:
        if check.model in self._params.models:
            return next(iter(self._model(check.model).values()))
        if check.model and check.model != GREEDY and not check.model.startswith(PYTHON):
            return self._gguf(Path(check.model.removeprefix(SHIPPED)).name, check.model)
        named = tree_key(_files_named_by(check)), [_file_key(path) for path in check.files]
        return Artefact(check.model or "", content_key(check.model, check.command, named), [])

    def _add_check(self, name: str) -> None:
        check, add, code = (
            self._params.checks[name],
            self._plan.add,
            _code("conformance", "llama/vocabulary.py"),
        )
        files = self._pin(check.tokenizer)
        local = (
            []
            if files.repo
            else [
                files.required("tokenizer.json"),
                *map(files.optional, _TOKENIZER_FILES),
                files.sentencepiece(),
            ]
        )
        origin = (files.pinned if files.repo else tree_key(filter(None, local)), version("tokenizers"), code)
        candidate = self._candidate(check)
        corpus = (
            _file_key(check.corpus),
            check.corpus and Path(check.corpus).suffix.lower(),
            check.column,
            check.pairs,
        )
        spec = check.model_dump() | {"tokenizer": files.pinned, "model": candidate.path or None}
        shown = check.model or shlex.join(split_command(check.command or ""))
        labels = {"check": name, "candidate": shown, "tokenizer": files.pinned}

        def named(*values: object) -> str:
            return f"{slug(name)}-{content_key(name, origin, candidate.key, source.VERSION, values)}.json"

        tsv = add(
            "reference",
            f"{slug(files.pinned.partition('@')[0].split('/')[-1])}-{content_key(origin, corpus)}.tsv",
            [],
            spec,
        )
        add(
            "check", named(corpus, check.timeout), [tsv, *candidate.inputs], spec | {"reference": tsv}, labels
        )
        if candidate.path.lower().endswith(".gguf"):
            add("audit", named(), candidate.inputs, spec, labels)
        if check.hunt_seconds:
            search = (
                corpus,
                check.timeout,
                check.decode_command,
                check.hunt_seconds,
                check.seed,
                check.shards,
            )
            shards = [
                add("hunt_shard", named(search, i), candidate.inputs, spec | {"shard": i})
                for i in range(check.shards)
            ]
            add("hunt", named(search), shards, {}, labels)

    def _add_build(self, name: str) -> Artefact:
        settings = self._params.builds[name].model_dump() if name in self._params.builds else None
        build = Build.of(settings)
        marker = self._plan.add("native", f"{slug(name)}-{build.folder().name}", [], {"build": settings})
        return Artefact(marker, build.identity(), [marker])

    @cached_property
    def _quality(self) -> tuple[Record, str | None]:
        return self._params.quality.model_dump(exclude={"text"}), _file_key(self._params.quality.text)

    def _add_timing(
        self, rule: str, labels: Record, builds: list[str], settings: Record, after: list[str]
    ) -> str:
        params, target = self._params, self._params.targets[labels["target"]]
        models = self._model(labels["model"])
        # The first key is the same on every machine, so that their results meet in one report.
        shared = [labels, builds, settings, [model.key for model in models.values()], self._quality]
        study = content_key(
            shared,
            [Path(path).name.rpartition("-")[0] for path in after],
            _code("bench", "verdicts/intervals.py", "verdicts/placement.py"),
        )
        where = this_machine()["id"] if target.kind == "local" else None
        here = content_key(where, target.model_dump(), [self._build(build).key for build in builds])
        spec = {
            "settings": settings,
            "quality": params.quality.model_dump(),
            "target": target.model_dump(),
            "models": {weights: model.path for weights, model in models.items()},
            "builds": {
                name: params.builds[name].model_dump() if name in params.builds else None for name in builds
            },
            "benchmarks": after,
        }
        inputs = [
            path for made in (*models.values(), *map(self._build, builds)) for path in made.inputs
        ] + after
        return self._plan.add(rule, f"{slug(*labels.values())}-{study}-{here}.json", inputs, spec, labels)

    def _add_timings(self) -> None:
        params = self._params
        measured: dict[tuple[str, str], dict[str, list[str]]] = {}
        for name, benchmark in params.benchmarks.items():
            settings = benchmark.model_dump(exclude={"models", "targets", "build"})
            for model in benchmark.models or [
                m for m in params.models if not params.models[m].source.startswith(SHIPPED)
            ]:
                check_size(benchmark, len(self._model(model)), f"params.yaml: benchmarks.{name}")
                for target in benchmark.targets or params.targets:
                    builds = benchmark.build or [params.targets[target].build]
                    labels = {"benchmark": name, "model": model, "target": target}
                    measured.setdefault((model, target), {})[
                        self._add_timing("bench", labels, builds, settings, [])
                    ] = builds
                if len(self._plan.jobs) > MAX_JOBS:
                    raise EdgeproofError(
                        f"params.yaml makes more jobs than the limit of {MAX_JOBS:,}. Split the study."
                    )
        for (model, target), results in measured.items() if params.workload else ():
            assert params.workload
            builds = list(dict.fromkeys(build for used in results.values() for build in used))
            self._add_timing(
                "recommend",
                {"model": model, "target": target},
                builds,
                params.workload.model_dump(),
                list(results),
            )
