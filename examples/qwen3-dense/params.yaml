# NOT RUN: this file is validated against the schema only. Check the GGUF's name on the hub, and pin revisions.
title: Qwen3-0.6B

models:
  qwen3:
    source: hf:Qwen/Qwen3-0.6B-GGUF/Qwen3-0.6B-Q8_0.gguf

checks:
  qwen3:
    tokenizer: Qwen/Qwen3-0.6B
    model: qwen3

benchmarks:
  kv-cache:
    mode: [cpu, accel] # Dense models have crashed the DSP. That costs a failed cell, not the study.
    kv: [f16, q8_0]
    depth: [0, 2048]
    seconds: 600

workload:
  prompt_tokens: 512
  output_tokens: 128
  context: 4096
  seconds: 300
