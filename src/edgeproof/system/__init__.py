"""Utilities for files, locks, child processes, progress bars and displaying text."""
