"""Measuring speed, placement and output quality."""

import sys
from types import ModuleType
from typing import Any


class _AlsoTheFunction(ModuleType):
    """Once this package is imported, Python binds it to `edgeproof.bench`, which is also the API's function."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return sys.modules["edgeproof"].__getattr__("bench")(*arguments, **options)


sys.modules[__name__].__class__ = _AlsoTheFunction
