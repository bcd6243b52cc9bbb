"""The public Python API, as its documentation shows it."""

import importlib
import re
import shutil
import sys
import time
from importlib.resources import files

import pytest
from support import QUICK, ROOT, byte_tsv, run

import edgeproof
from edgeproof import EdgeproofError

PORT = """
import tokenizers

class Tokenizer:
    def __init__(self, path):
        self.inner = tokenizers.Tokenizer.from_file(path)

    def encode(self, text):
        return self.inner.encode(%s).ids
"""


class Bytes:
    def encode(self, text):
        return list(text.encode())


@pytest.mark.parametrize(("text", "outcome"), [("text", "2 passed"), ("text.lower()", "2 failed")])
def test_the_documented_test_of_a_port(tiny_folder, tmp_path, text, outcome):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    (tmp_path / "test_port.py").write_text(example)
    (tmp_path / "my_port.py").write_text(PORT % text)
    shutil.copy(tiny_folder / "tokenizer.json", tmp_path)
    done = run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"], cwd=tmp_path, status=None)
    assert outcome in done.stdout.splitlines()[-1], done.stdout


def test_paths_may_be_strings_and_a_candidate_an_object(tiny, tiny_folder, tmp_path):
    result = edgeproof.check(Bytes(), str(byte_tsv(tmp_path / "bytes.tsv", ["a", "é"])))
    assert result.identical == result["identical"] == 2
    assert edgeproof.reference(str(tiny_folder), str(tmp_path / "a.tsv")) > 100
    assert edgeproof.check(Bytes(), tmp_path / "a.tsv", causes=False).mismatches
    assert edgeproof.audit(str(tiny), tiny_folder).identical


def test_bad_input_raises_our_error(tmp_path):
    for call in (
        lambda: edgeproof.check(Bytes(), str(tmp_path / "absent.tsv")),
        lambda: edgeproof.open_candidate(object()),
        lambda: edgeproof.bench(tmp_path / "absent.gguf"),
        lambda: edgeproof.bench("a.gguf", kv="f17"),
        lambda: edgeproof.compare(tmp_path / "a.json", tmp_path / "b.json"),
    ):
        with pytest.raises(EdgeproofError):
            call()


def test_bench_is_a_function_as_well_as_a_package_and_compare_takes_its_results(tiny):
    import edgeproof.bench.plan

    old = edgeproof.bench(tiny, quality=False, **QUICK | {"depth": [0, 8]})
    new = edgeproof.bench(str(tiny), quality=False, **QUICK)
    assert [cell.status for cell in old.cells] == ["ok", "ok"]
    assert len(edgeproof.compare(old, new).unmatched) == 1


def test_a_slow_or_silent_candidate_does_not_outstay_a_hunt(tiny_folder):
    def slow_and_wrong(_text):
        time.sleep(0.2)
        return [1]

    result = edgeproof.hunt(slow_and_wrong, tiny_folder, 1)
    assert result.findings and not result.complete and result.cases < 100
    with pytest.raises(EdgeproofError, match="answered none"):
        edgeproof.hunt(lambda _text: time.sleep(1000), tiny_folder, 1, timeout=0.2)


def test_the_package_is_marked_as_typed():
    assert (files("edgeproof") / "py.typed").is_file()
    for package in ("bench", "impact"):
        importlib.import_module(f"edgeproof.{package}")
    assert all(callable(getattr(edgeproof, name)) for name in edgeproof.__all__)
