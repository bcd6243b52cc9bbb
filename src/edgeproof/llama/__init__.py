"""Everything that depends on llama.cpp itself.

Getting it: `installed.py` is llama-cpp-python's copy, `source.py` its source tree, and `release.py` upstream's
builds for Snapdragon. Building native/ against it: `native.py`.
Reading a GGUF: `gguf_header.py`, `vocabulary.py` and `prompts.py`.
"""
