"""The jobs of one entry under `checks`."""

import os
import re
import shlex
from glob import glob
from pathlib import Path

from edgeproof.config import schema
from edgeproof.conformance.candidates import PYTHON, is_built_in, split_command
from edgeproof.jobs.audit import AuditSpec
from edgeproof.jobs.check import CheckSpec
from edgeproof.jobs.hunt import HuntSpec, MergeShardsSpec
from edgeproof.jobs.impact import ImpactSpec
from edgeproof.jobs.reference import ReferenceSpec
from edgeproof.jobs.tokenizer_spec import DEFAULT_TIMEOUT
from edgeproof.models.file_kinds import JSON
from edgeproof.pipeline.job import Input, slug
from edgeproof.pipeline.job_list import JobList
from edgeproof.pipeline.plan_models import ModelPlanner
from edgeproof.system.files import Json

KEPT_MISMATCHES = 100
_OUR_FOLDERS = ("data", "reports", "logs", ".venv", ".git", ".dvc", ".snakemake")
_LONGEST_PATH = 250


def _words_of_program(check: schema.Check) -> list[str]:
    commands = filter(None, (check.command, check.decode_command))
    words = [word for command in commands for word in split_command(command)]
    if check.model and check.model.startswith(PYTHON):
        module = check.model.split(":")[1]
        package = module.split(".")[0]
        words += [module, package, f"{package}.py"]
    return words


def _is_a_programs_folder(path: Path) -> bool:
    """A folder that holds the study, or the study's outputs, would change with every run."""
    holds_the_study = Path.cwd().is_relative_to(path.resolve())
    return path.is_dir() and not holds_the_study and path.parts[0] not in _OUR_FOLDERS


def _files_named_by(words: list[str]) -> list[Path]:
    """The files and folders that a command mentions. Editing one of them outdates the check."""
    parts = [part for word in words for part in re.split("[=:]", word)]
    # A word can also be a script for a shell, a list, a file of arguments such as @options, or a pattern such as lib/*.
    smaller = [each for part in parts for each in re.split(r"""[\s,;@'"&|<>()]+""", part) if each != part]
    parts += smaller
    parts += [name for part in parts if "*" in part and "**" not in part for name in sorted(glob(part))]
    found = []
    for path in (Path(part) for part in parts if 0 < len(part) < _LONGEST_PATH):
        if path.is_file() or _is_a_programs_folder(path):
            found.append(path)
    # `java -cp . Adapter` names a class, not a file.
    classes = [
        path for word in words if word.isidentifier() for path in sorted(Path().glob(f"{word}*.class"))
    ]
    return found + classes


def _optional_file(path: str | None) -> Input | None:
    return Input.local(path) if path else None


def _optional_corpus(path: str | None) -> Input | None:
    """Its extension decides how it is read."""
    return Input.local(path, detail=Path(path).suffix.lower()) if path else None


def _names(inputs: dict[str, Input | None]) -> Json:
    return {field: each.name for field, each in inputs.items() if each}


class CheckPlanner:
    def __init__(self, jobs: JobList, models: ModelPlanner, name: str, check: schema.Check) -> None:
        self._jobs, self._models, self._check, self._hint = jobs, models, check, slug(name)
        self._files = models.pin(check.tokenizer)
        self._listed_files = [Path(path).expanduser() for path in check.files]
        self._gguf = self._find_gguf()
        lists_no_files = "files" not in check.model_fields_set
        is_program = not self._gguf and not is_built_in(check.model)
        self._reference_is_volatile = bool(self._files.command) and lists_no_files
        self._is_volatile = self._reference_is_volatile or (is_program and lists_no_files)
        shown = check.model or shlex.join(split_command(check.command or ""))
        self._labels = {"check": name, "candidate": shown, "tokenizer": self._files.pinned}

        # Inputs, by the field of the specs that names each.
        self._reference = {
            "tokenizer": self._tokenizer(),
            "chat_template": _optional_file(check.chat_template),
        }
        self._candidate = {
            "candidate": self._gguf or (Input.fixed(check.model) if check.model else None),
            "model_template": _optional_file(check.model_template),
        }
        self._corpus = {"corpus": _optional_corpus(check.corpus)}
        read = self._files_read_by(_words_of_program(check))
        self._program = {"files": Input.local("files", read) if read else None}

    def _files_read_by(self, words: list[str]) -> list[Path]:
        named = _files_named_by(words)
        if "files" not in self._check.model_fields_set:
            # The program runs every time anyway, so a folder elsewhere, which may be huge, need not be hashed.
            named = [
                path
                for path in named
                if path.is_file() or Path(os.path.abspath(path)).is_relative_to(Path.cwd())
            ]
        return named + self._listed_files

    def _find_gguf(self) -> Input | None:
        name = self._check.model
        is_code = name is None or is_built_in(name) or name.startswith(PYTHON)
        return self._models.named(name) if name and (name in self._models.entries or not is_code) else None

    def _tokenizer(self) -> Input:
        files = self._files
        if files.repo:
            return Input.fixed(files.pinned)
        if files.command:
            read = self._files_read_by(split_command(files.command))
            return Input.local(files.pinned, read, detail=files.command)
        present = files.tokenizer_files()
        # Two tokenizers can share a folder, and a SentencePiece model that is named ignores the settings beside it.
        named = files.named_file.name if files.named_file else ""
        return Input.local(files.pinned, present.values(), detail=f"{' '.join(present)} {named}")

    def _settings(self, *keys: str) -> Json:
        """These keys of the check, which the specs call the same."""
        return self._check.model_dump(include=set(keys))

    def _reference_options(self) -> Json:
        truncation = {"truncation": self._check.truncation} if self._check.pairs else {}
        return _names(self._reference) | self._settings("family", "pattern") | truncation

    def _candidate_options(self) -> Json:
        timeout = {} if self._check.timeout == DEFAULT_TIMEOUT else {"timeout": self._check.timeout}
        return _names(self._candidate) | self._settings("command", "builder") | timeout

    def _corpus_options(self) -> Json:
        keys = ("pairs", "chat", "decode", "stream", "column", "tools", "variables")
        return _names(self._corpus) | self._settings(*keys)

    def add_jobs(self) -> None:
        self._add_check(self._add_reference())
        if self._gguf and self._can_be_audited():
            self._add_audit(self._gguf)
        if self._check.impact:
            self._add_impact(self._check.impact)
        if self._check.hunt_seconds:
            self._add_hunt()

    def _add_reference(self) -> Input:
        options = self._reference_options() | self._corpus_options()
        options |= self._settings("max_len", "add_special", "parse_special")
        hint = slug(self._files.pinned.partition("@")[0].split("/")[-1])
        spec = ReferenceSpec.from_options(options | {"output": hint})
        inputs = self._reference | self._corpus
        return self._jobs.add("reference", spec, hint, inputs, is_volatile=self._reference_is_volatile)

    def _add_check(self, tsv: Input) -> None:
        options = self._candidate_options() | self._reference_options()
        spec = CheckSpec.from_options(options | {"reference": tsv.name, "keep": KEPT_MISMATCHES})
        inputs = self._candidate | self._program | self._reference | {"reference": tsv}
        self._jobs.add("check", spec, self._hint, inputs, labels=self._labels, is_volatile=self._is_volatile)

    def _can_be_audited(self) -> bool:
        """An audit reads a tokenizer.json, and is about encoding."""
        check = self._check
        if self._files.command or check.family or check.pattern or check.chat or check.decode or check.stream:
            return False
        return self._files.kind == JSON

    def _add_audit(self, gguf: Input) -> None:
        inputs = {"model": gguf, "tokenizer": self._reference["tokenizer"]}
        self._jobs.add(
            "audit", AuditSpec.from_options(_names(inputs)), self._hint, inputs, labels=self._labels
        )

    def _reranker(self, name: str) -> Input:
        """A file's neighbours can be part of it: a config.json, or an ONNX graph's weights."""
        path = Path(name).expanduser()
        if not path.exists() and path.suffix.lower() not in (".onnx", ".safetensors"):
            return Input.fixed(self._models.pin(name).pinned)
        beside = [
            each for pattern in ("config.json", f"{path.name}?data") for each in path.parent.glob(pattern)
        ]
        return Input.local(name, [path, *beside] if path.is_file() else [path])

    def _add_impact(self, impact: schema.Impact) -> None:
        own = {
            "reranker": self._reranker(impact.reranker) if impact.reranker else None,
            "decoder": self._models.named(impact.decoder) if impact.decoder else None,
            "queries": _optional_corpus(impact.queries),
        }
        length = {"max_len": impact.max_len} if impact.reranker else {"max_tokens": impact.max_tokens}
        options = self._candidate_options() | self._reference_options() | self._settings("chat")
        spec = ImpactSpec.from_options(options | _names(own) | length)
        labels = {
            "check": self._labels["check"],
            "candidate_name": self._labels["candidate"],
            "tokenizer": self._labels["tokenizer"],
            "model": str(impact.reranker or impact.decoder),
        }
        inputs = self._candidate | self._program | self._reference | own
        self._jobs.add("impact", spec, self._hint, inputs, labels=labels, is_volatile=self._is_volatile)

    def _add_hunt(self) -> None:
        check = self._check
        options = self._candidate_options() | self._reference_options() | self._corpus_options()
        options |= self._settings("decode_command", "seed")
        options |= {"seconds": check.hunt_seconds, "cases": check.hunt_cases, "only": check.hunt_only}
        inputs = self._candidate | self._program | self._reference | self._corpus
        shards = []
        for number in range(1, check.shards + 1):
            spec = HuntSpec.from_options(options | {"shard": f"{number}/{check.shards}"})
            shards.append(
                self._jobs.add("hunt_shard", spec, self._hint, inputs, is_volatile=self._is_volatile)
            )
        self._jobs.add(
            "hunt",
            MergeShardsSpec(shards=tuple(shard.name for shard in shards)),
            self._hint,
            {"shards": shards},
            # The shards are not kept, so the merged result needs their facts to say why it is outdated.
            facts={f"hunt.{name}": value for name, value in self._jobs.jobs[shards[0].name].facts.items()}
            | {"shards": check.shards},
            labels=self._labels,
            is_volatile=self._is_volatile,
        )
