# NOT RUN: only this file's keys and values have been validated.
# Before you use it, check the GGUF's name on Hugging Face, and pin the revisions.
title: BGE reranker tokenizers

checks:
  llama.cpp:
    tokenizer: BAAI/bge-reranker-v2-m3
    model: hf:gpustack/bge-reranker-v2-m3-GGUF/bge-reranker-v2-m3-Q8_0.gguf
  hand-written-pairs:
    tokenizer: BAAI/bge-reranker-v2-m3
    model: greedy # Deliberately wrong. To check your own encoder, use `command: java -cp build Adapter`.
    pairs: true
