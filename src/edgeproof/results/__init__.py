"""Versioned, typed results: what every stage writes, and what verdicts and the report read."""
