"""Shrinking disagreements, and finding their causes by experiment."""
