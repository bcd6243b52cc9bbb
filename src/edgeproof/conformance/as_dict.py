"""The form in which the first release's `check` and `hunt` returned their results."""

from typing import Any

from edgeproof.results.record import Result


class ResultDict(dict[str, Any]):
    """A real dict, which `json.dump` takes. The record's typed fields are its attributes."""

    def __init__(self, record: Result) -> None:
        super().__init__(record.to_dict())
        self.record = record

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "record":  # As `copy` and `pickle` ask, before there is a record.
            raise AttributeError(name)
        return getattr(self.record, name)
