"""Reading params.yaml, with errors that name the line, the key and the nearest valid one."""

import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, MappingNode, Node, SequenceNode, YAMLError

from edgeproof.config.schema import INSTALLED, Params
from edgeproof.errors import EdgeproofError, nearest
from edgeproof.system.files import Json, read_text

PARAMS = Path("params.yaml")
MAX_REPEATED = 100_000  # The most values that YAML aliases may add to a file.
Location = Sequence[str | int]  # The keys and list indexes that lead from the top of a file to a value.
S = TypeVar("S", bound=BaseModel)


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)


def _valid_keys(section: type[BaseModel], location: Location) -> list[str]:
    """The keys that the section at `location` can have."""
    keys = iter(location)
    for key in keys:
        annotation = section.model_fields[str(key)].annotation
        section = next(_sections_in(annotation))
        while typing.get_origin(annotation) in (dict, list):
            next(keys, None)  # Skip the entry's name or index.
            annotation = typing.get_args(annotation)[-1]
    return list(section.model_fields)


def _explain(section: type[BaseModel], error: ValidationError) -> tuple[Location, str]:
    """The location of one error, and a message for the user."""
    # A misspelt key also shows up as a missing one, and the misspelling is the better message.
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    location, context = first["loc"], first.get("ctx", {})
    if first["type"] == "extra_forbidden":
        return location, f"unknown key. {nearest(location[-1], _valid_keys(section, location[:-1]))}"
    if first["type"] == "value_error":
        return location, str(context["error"])
    if first["type"] == "missing":
        return location, "this key is required."
    if first["type"] in ("model_type", "dict_type"):
        return location, "expected `key: value` entries here."
    value = first["input"]
    given = f", not {str(value)[:60]!r}" if isinstance(value, str | int | float) else ""
    advice = " Put it in quotes." if first["type"] == "string_type" and given else ""
    if (bound := context.get("ge", context.get("le"))) is not None:
        advice = f" The nearest valid is {bound:.15g}."
    return location, f"{first['msg'].replace('Input should', 'should')}{given}.{advice}"


def from_options(section: type[S], options: Json) -> S:
    """Validate command-line options with the schema of params.yaml."""
    try:
        return section.model_validate(options)
    except ValidationError as error:
        location, message = _explain(section, error)
        option = f"--{str(location[0]).replace('_', '-')}: " if location else ""
        raise EdgeproofError(option + message) from None


def _naming_errors(params: Params) -> Iterator[tuple[Location, str]]:
    """Each use of a model, target or build that is not defined, and each upgrade that has a benchmark's name."""
    known = {"models": [*params.models], "targets": [*params.targets], "build": [INSTALLED, *params.builds]}
    uses: list[tuple[Location, str, str | None]] = []  # Where a name is used, its kind, and the name.
    benchmarks = [(("benchmarks", name), each) for name, each in params.benchmarks.items()]
    for where, benchmark in [(("benchmark_defaults",), params.benchmark_defaults), *benchmarks]:
        uses += [((*where, key), key, used) for key in known for used in getattr(benchmark, key, None) or []]
    for name, upgrade in params.upgrades.items():
        named = {"model": "models", "new_model": "models", "new_build": "build"}
        uses += [(("upgrades", name, key), kind, getattr(upgrade, key)) for key, kind in named.items()]
        uses += [
            (("upgrades", name, key), key, used) for key in known for used in getattr(upgrade, key) or []
        ]
        if name in params.benchmarks:
            yield ("upgrades", name), "a benchmark has this name too."
    if params.preflight:
        uses += [(("preflight", "models"), "models", used) for used in params.preflight.models or []]
    uses += [(("targets", name, "build"), "build", target.build) for name, target in params.targets.items()]
    for name, check in params.checks.items():
        model = check.model or ""
        if model not in ("", "greedy", "chatml") and not set(model) & set(":/") and not Path(model).exists():
            uses.append((("checks", name, "model"), "models", model))
    for location, kind, used in uses:
        if used is not None and used not in known[kind]:
            yield location, f"'{used}' is not defined. {nearest(used, known[kind])}"


def _line_of(document: Any, location: Location) -> int:
    line = 0
    for key in location:
        try:
            line = document.lc.data[key][0]
            document = document[key]
        except (AttributeError, LookupError, TypeError):
            break
    return line + 1


def _error_at(path: Path, location: Location, message: str) -> EdgeproofError:
    line = _line_of(YAML().load(read_text(path)), location)
    key = ".".join(map(str, location))
    return EdgeproofError(f"{path}, line {line}: {key or 'top level'}: {message}")


def _value_count(node: Node | None, counted: dict[int, int]) -> int:
    """The number of values that the node would have if each alias were written out."""
    if id(node) not in counted:
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [value for _key, value in node.value]
        counted[id(node)] = 1 + sum(_value_count(child, counted) for child in children)
    return counted[id(node)]


def _limit_aliases(path: Path, text: str) -> None:
    """Refuse a file whose aliases expand too far. A few hundred bytes of nested aliases can stand for gigabytes."""
    if "*" not in text:
        return
    counted: dict[int, int] = {}
    repeated = _value_count(YAML(typ="safe", pure=True).compose(text), counted) - len(counted)
    if repeated > MAX_REPEATED:
        raise EdgeproofError(f"{path}: its aliases repeat more values than the limit of {MAX_REPEATED:,}.")


def read_yaml(path: Path, limit_mib: int) -> Any:
    text = read_text(path, limit_mib)
    try:
        _limit_aliases(path, text)
        return YAML(typ="safe", pure=True).load(text)
    except EdgeproofError:
        raise
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = " ".join(str(getattr(error, "problem", None) or error).split())[:200]
        where = f", line {mark.line + 1}" if mark else ""
        raise EdgeproofError(
            f"{path}{where}: not valid YAML ({problem}). Indent with spaces, and put Windows paths in single quotes."
        ) from None


def load_section(section: type[S], path: Path, limit_mib: int = 16) -> S:
    try:
        return section.model_validate(read_yaml(path, limit_mib))
    except ValidationError as error:
        raise _error_at(path, *_explain(section, error)) from None


def load_params(path: Path = PARAMS) -> Params:
    if not path.exists():
        raise EdgeproofError(f"There is no {path} here. Start a study with `edgeproof init`.")
    params = load_section(Params, path, limit_mib=1)
    if error := next(_naming_errors(params), None):
        raise _error_at(path, *error)
    return params
