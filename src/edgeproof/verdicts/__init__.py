"""Verdicts: pure functions of results. What has no evidence never passes."""
