# Snakemake owns the graph of jobs; these stages call it and version what it leaves.
# `plan` turns params.yaml, the local inputs and the machine into one key file for each stage.
vars:
  - edgeproof: env PATH=".venv/bin:$PATH" edgeproof

stages:
  plan:
    cmd: ${edgeproof} plan
    always_changed: true
    params:
      - params.yaml:
    outs:
      - data/plan
  models:
    cmd: ${edgeproof} run models
    deps:
      - data/plan/models.json
    outs:
      - data/models: {persist: true}
  conformance:
    cmd: ${edgeproof} run conformance
    deps:
      - data/plan/conformance.json
      - data/models
    outs:
      - data/references: {persist: true}
      - data/results/conformance: {persist: true}
  bench:
    cmd: ${edgeproof} run bench
    deps:
      - data/plan/bench.json
      - data/models
    outs:
      - data/results/bench: {persist: true}
  report:
    cmd: ${edgeproof} report
    deps:
      - data/plan/report.json
      - data/results/conformance
      - data/results/bench
    outs:
      - reports/index.html: {persist: true}
      - reports/report.md: {persist: true}
      - reports/verdicts.txt: {persist: true}
      - reports/results.json: {persist: true}
      - reports/junit.xml: {persist: true}
      - reports/tables: {persist: true}
      - reports/plots: {persist: true}
      - reports/engine: {persist: true}
    metrics:
      - reports/metrics.json: {persist: true}

plots:
  - throughput:
      template: bar_horizontal
      x: tokens_per_s
      y:
        reports/plots/throughput.csv: cell
  - conformance:
      template: bar_horizontal
      x: identical_share
      y:
        reports/plots/conformance.csv: check
