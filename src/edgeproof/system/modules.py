"""Letting a package share its name with a public function, as `edgeproof.bench` does."""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    @property
    def __wrapped__(self) -> Any:
        """The function. `inspect.signature` and notebooks look for it under this name."""
        parent, _, name = self.__name__.partition(".")
        return sys.modules[parent].__getattr__(name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)


def keep_callable(package: str) -> None:
    """Make a call of the package call the function of the same name.

    Importing the package `edgeproof.bench` sets that attribute of `edgeproof`, which hides the function `bench`.
    """
    sys.modules[package].__class__ = _CallablePackage
