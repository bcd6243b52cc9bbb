title: A study with every kind of result
models:
  tiny: {source: tiny, weights: [q8_0]}
checks:
  gguf:
    tokenizer: tiny
    model: tiny
    corpus: corpus.txt
    hunt_seconds: 0
  port:
    tokenizer: tiny
    command: python port.py
    files: [tiny/tokenizer.json]
    corpus: corpus.txt
    hunt_seconds: 2
    impact: {decoder: tiny, queries: corpus.txt, max_tokens: 4}
benchmarks:
  kv: {mode: cpu, kv: [f16, q8_0], phase: decode, depth: 0, block_tokens: 2, seconds: 0, threads: 1}
upgrades:
  same-build: {new_build: installed, phase: decode, depth: 0, block_tokens: 2, seconds: 0, threads: 1}
preflight: {kv: f16, context: 256, prompt: 16}
quality: {tokens: 8, weight_tokens: 64, max_bits_per_byte: 99}
workload: {prompt_tokens: 4, output_tokens: 2, context: 16, seconds: 0}
claims:
  - {text: q8_0 KV is as fast as F16, subject: {kv: q8_0}, against: {kv: f16}, expect: equivalent}
imports: [phone.md]
