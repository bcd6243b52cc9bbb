"""Verdicts, as pure functions of results. Nothing passes without evidence.

`judge.judge` adds the verdicts to a result, and `loading` opens a file and calls it. `items` then turns results into
items. `gate` adds up one list of items, and `compare` holds two lists against each other.
"""
