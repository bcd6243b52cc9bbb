"""Files, locks, child processes, progress and the showing of text."""
