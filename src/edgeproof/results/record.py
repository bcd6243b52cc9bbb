"""The base classes of all records."""

import dataclasses
from collections.abc import KeysView
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer, model_validator

from edgeproof.results.migrate import SCHEMA_VERSION, to_current
from edgeproof.system.files import Json

# The runner writes 1.0 as 1. Converting that to a float would change a stored result's checksum.
Number = int | float
# Marks a field that `verdicts.judge` fills in, as in `Annotated[bool, JUDGED]`. Its default must not read as a pass.
JUDGED = "judged"
Outcome = Literal["pass", "accepted", "unchecked", "fail"]


class Record(BaseModel):
    """A field that was never set is not written. An unknown field is kept, since a later version may have added it.

    `record["key"]` gives a field as plain JSON values.
    """

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def fields(self) -> Json:
        """The fields that were set, for making a record of a subclass."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def to_dict(self) -> Json:
        return self.model_dump(mode="json", exclude_unset=True)

    def __getitem__(self, key: str) -> Any:
        only = {key} if key in type(self).model_fields else None
        return self.model_dump(mode="json", exclude_unset=True, include=only)[key]

    def __contains__(self, key: object) -> bool:
        return key in self.keys()

    def keys(self) -> KeysView[str]:
        return self.to_dict().keys()

    def get(self, key: str, default: Any = None) -> Any:
        return self.to_dict().get(key, default)


@cache
def _flattened(record: type[BaseModel]) -> dict[str, list[str]]:
    """The fields of a FlatRecord that are flattened in JSON, each with the names of its members."""
    kinds: dict[str, Any] = {name: field.annotation for name, field in record.model_fields.items()}
    return {
        name: [each.name for each in dataclasses.fields(kinds[name])]
        for name in ("configuration", "work")
        if name in kinds
    }


class FlatRecord(Record):
    """In JSON, the members of its `configuration` and its `work` are written as its own fields."""

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        for name, members in _flattened(cls).items():
            if name not in data:
                data[name] = {member: data.pop(member) for member in members if member in data}
        return data

    @model_serializer(mode="wrap")
    def _flatten(self, dump: SerializerFunctionWrapHandler) -> Json:
        flat: Json = {}
        for name, value in dump(self).items():
            flat |= value if name in _flattened(type(self)) else {name: value}
        return flat


class ItemRecord(Record):
    """An item of the judge, as a result shows it. verdicts/items/__init__.py defines the terms."""

    suite: str
    name: str
    outcome: Outcome
    message: str
    asked: int | None
    checked: int | None


class Result(Record):
    """A record that can be a file of its own. Each kind narrows `kind`."""

    schema_version: int = SCHEMA_VERSION
    kind: str
    file: str | None = None
    command: str | None = None
    checksum: str | None = None
    outdated: str | None = None  # In a study: why it must be redone. It is still shown, but is not evidence.
    # What a command, a function or a report concluded. They are dropped when the file is loaded.
    passes: Annotated[bool, JUDGED] = False
    verdicts: Annotated[list[ItemRecord], JUDGED] = []

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        return to_current(data) if isinstance(data, dict) else data

    def model_post_init(self, _context: Any) -> None:
        self.model_fields_set.update(("schema_version", "kind"))
