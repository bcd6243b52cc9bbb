"""llama.cpp: its library, its source, its file format and our code built against it."""
