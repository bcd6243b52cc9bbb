"""Results in words, for the terminal, the gate and the report alike."""
