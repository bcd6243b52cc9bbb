"""Rewriting a command for a report, so that it shows no private paths but still runs from this folder."""

import os
import shlex
from pathlib import Path

_OPTIONS_THAT_TAKE_A_COMMAND = ("--command", "--decode-command")


def _relative(word: str) -> str:
    """Make an absolute path relative. A path that shares no folder with this one, such as /usr/bin/java, is kept."""
    if not word.startswith("/") or os.path.commonpath([word, Path.cwd()]) == "/":
        return word
    relative = os.path.relpath(word)
    return relative if "/" in relative else f"./{relative}"


def _quote(word: str) -> str:
    """Quote for a shell, with ~ for the home folder."""
    home = f"{Path.home()}/"
    return f"~/{shlex.quote(word.removeprefix(home))}" if word.startswith(home) else shlex.quote(word)


def _with_relative_paths(words: list[str]) -> list[str]:
    rewritten = []
    for previous, word in zip(["", *words], words, strict=False):
        if previous in _OPTIONS_THAT_TAKE_A_COMMAND:
            # The inner command is run without a shell, so it cannot use ~.
            rewritten.append(shlex.join(map(_relative, shlex.split(word))))
        else:
            rewritten.append(_relative(word))
    return rewritten


def shareable(command: str) -> str:
    """`command` with paths relative to this folder or to ~. One that cannot be parsed is returned unchanged."""
    try:
        words = _with_relative_paths(shlex.split(command))
    except ValueError:
        return command
    return " ".join(map(_quote, words))
