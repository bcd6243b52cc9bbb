# NOT RUN: this file is validated against the schema only. Check the GGUF's name on the hub, and pin revisions.
title: BGE reranker tokenizers

checks:
  llama.cpp:
    tokenizer: BAAI/bge-reranker-v2-m3
    model: hf:gpustack/bge-reranker-v2-m3-GGUF/bge-reranker-v2-m3-Q8_0.gguf
  hand-written-pairs:
    tokenizer: BAAI/bge-reranker-v2-m3
    model: greedy # For your own encoder: command: java -cp build Adapter
    pairs: true
