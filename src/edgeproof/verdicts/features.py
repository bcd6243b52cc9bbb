"""Differences in the CPU features that two llama.cpp builds were compiled for."""

import re

from edgeproof.results.bench import BuildInfo, TimingResult


def _features(build: BuildInfo) -> set[str]:
    """llama.cpp lists them as `CPU : AVX2 = 1 | FMA = 1 |`."""
    return {name for name, value in re.findall(r"(\w+) = ([^ |]+)", build.features) if value != "0"}


def feature_change(old: BuildInfo, new: BuildInfo) -> str | None:
    """A phrase that completes "the new build"."""
    changes = {"lacks": _features(old) - _features(new), "adds": _features(new) - _features(old)}
    return (
        " and ".join(f"{verb} {', '.join(sorted(names))}" for verb, names in changes.items() if names) or None
    )


def likely_cause(old: BuildInfo | None, new: BuildInfo | None) -> str:
    """A clause to append to the message about a slowdown. It is empty if the features are the same."""
    change = old and new and feature_change(old, new)
    return f"; the likely cause is its CPU features: the new build {change}" if change else ""


def feature_warnings(result: TimingResult) -> list[str]:
    """Builds with different features may differ in speed because of how they were compiled, and not their code."""
    builds = list(result.builds.items())
    return [
        f"The builds have different CPU features: against {builds[0][0]}, {name} {change}."
        for name, build in builds[1:]
        if (change := feature_change(builds[0][1], build))
    ]
