"""Verdicts, as pure functions of results. Nothing passes without evidence.

`judge.judge` adds the verdicts to a result, and `loading` opens a file and calls it. `gate` and `compare` then read them.
"""
