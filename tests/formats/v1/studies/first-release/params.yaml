title: A study of the first release
models:
  tiny: {source: tiny, weights: [q8_0]}
checks:
  gguf: {tokenizer: tiny, model: tiny, corpus: corpus.txt, hunt_seconds: 1, shards: 1}
benchmarks:
  kv: {mode: cpu, kv: [f16, q8_0], phase: decode, depth: 0, block_tokens: 2, seconds: 0, threads: 1}
quality: {tokens: 8}
workload: {prompt_tokens: 4, output_tokens: 2, context: 16, seconds: 0}
imports: [phone.md]
