"""Input that is large, or stands for something large."""

import json

import pytest
from support import edgeproof, write_params

from edgeproof import EdgeproofError, Reference
from edgeproof.bench.importers import import_file
from edgeproof.config.load import load_params
from edgeproof.conformance.export import write_tsv
from edgeproof.conformance.protocol import Mode


def test_long_lines_are_encoded_a_few_at_a_time(tiny_folder, tmp_path, monkeypatch):
    reference, sizes = Reference(str(tiny_folder)), []
    answers = reference.answers
    monkeypatch.setattr(
        reference, "answers", lambda mode, cases: sizes.append(len(cases)) or answers(mode, cases)
    )
    assert write_tsv(reference, [(Mode(), "all", None, "word " * 20_000)] * 25, tmp_path / "a.tsv") == 25
    assert sizes == [11, 11, 3]


def test_nested_aliases_are_refused_and_plain_ones_work(tmp_path):
    nested = "&l0 [f16]"
    for level in range(1, 10):
        nested = f"&l{level} [{nested}, {', '.join([f'*l{level - 1}'] * 8)}]"
    (path := tmp_path / "params.yaml").write_text(f"benchmarks:\n  b:\n    kv: {nested}\n")
    with pytest.raises(EdgeproofError, match="aliases repeat more values than the limit of 100,000"):
        load_params(path)
    path.write_text("benchmarks:\n  a: &both {kv: [f16, q8_0]}\n  b: *both\n")
    assert load_params(path).benchmarks["b"].kv == ["f16", "q8_0"]


def test_the_shards_of_hunts_count_as_jobs(tiny_folder, tmp_path):
    check = {"tokenizer": tiny_folder, "model": "greedy", "hunt_seconds": 1, "shards": 256}
    write_params(tmp_path, checks={f"c{seed}": check | {"seed": seed} for seed in range(100)})
    assert "limit of 20,000" in edgeproof("run", cwd=tmp_path, status=2).stderr


def test_a_result_is_found_among_rubbish_that_looks_like_json(tmp_path):
    row = {"model_type": "m", "n_prompt": 8, "n_gen": 0, "avg_ts": 12.5, "stddev_ts": 0.5}
    rubbish = '{"a" ' * 200_000
    (path := tmp_path / "log.json").write_text(f"{rubbish}}}\n{json.dumps(row)}\n{rubbish}")
    assert len(import_file(path).cells) == 1
