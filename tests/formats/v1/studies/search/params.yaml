title: A study that searches
models:
  tiny: {source: tiny, weights: [q8_0]}
quality: {tokens: 8, weight_tokens: 64, max_bits_per_byte: 99}
workload: {prompt_tokens: 16, output_tokens: 4, context: 32, seconds: 15, search: {mode: cpu, threads: 1, kv: [f16, q8_0]}}
