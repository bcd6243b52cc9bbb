import json
import re
import sys

import pytest
from common import GPT2, MINILM, SMOLLM2, T5, XLMR
from support import edgeproof, load, run

from edgeproof import check, open_candidate
from edgeproof.conformance.corpus import Corpus
from edgeproof.conformance.export import write_reference
from edgeproof.conformance.protocol import Mode, ids_column, text_column
from edgeproof.conformance.reference import Reference
from edgeproof.llama.source import vocabularies

SEPARATOR = "\n__ggml_vocab_test__\n"


@pytest.fixture(scope="module")
def gpt2_tsv(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "gpt2.tsv"
    edgeproof("reference", GPT2, "-o", path)
    return path


def test_a_reference_is_the_same_on_every_run(gpt2_tsv, tmp_path):
    edgeproof("reference", GPT2, "-o", tmp_path / "again.tsv", env={"PYTHONHASHSEED": "7", "LC_ALL": "C"})
    assert (tmp_path / "again.tsv").read_bytes() == gpt2_tsv.read_bytes()
    assert "# tokenizers: 0.23.3\n" in gpt2_tsv.read_text() and "\n\t\n" in gpt2_tsv.read_text()


def test_identical(gpt2_tsv):
    lines = edgeproof("check", "llama.cpp:gpt-2", gpt2_tsv).stdout.splitlines()
    total = int(re.fullmatch(r"(\d+) of \1 identical", lines[-1])[1])
    assert total > 2000
    assert lines[:3] == ["pre-tokenizer: gpt-2", "vocabulary: 50257 tokens", f"reference: {total} cases"]


def test_a_repeated_mismatch_is_shown_once_and_all_are_stored(tmp_path):
    (tmp_path / "a.tsv").write_bytes(b"YQ==\t64\n" + (text_column("\n" + "x" * 99) + b"\t1,2\n") * 7)
    shown = edgeproof("check", "llama.cpp:gpt-2", "a.tsv", "--json", "a.json", cwd=tmp_path, status=1).stdout
    assert shown.count('"\\n' + "x" * 59 + '..."') == shown.count("expected: ") == 1
    assert shown.endswith("1 of 8 identical\n")
    result = load(tmp_path / "a.json")
    assert result["schema_version"] == 2
    assert (result["total"], result["identical"], len(result["mismatches"])) == (8, 1, 7)
    assert result["mismatches"][0]["text"] == "\n" + "x" * 99 and result["mismatches"][0]["actual"][0] == 198


@pytest.mark.parametrize(
    ("model", "tsv", "message"),
    [
        ("llama.cpp:gpt-2", "# only a note\n", "no cases"),
        ("llama.cpp:gpt-2", "YQ==\t64\nYQ==\n", "line 2: missing tab"),
        ("llama.cpp:gtp-2", "YQ==\t64\n", "Did you mean 'gpt-2'"),
        ("nothing.gguf", "YQ==\t64\n", "nothing.gguf: no such file"),
        ("a.tsv", "YQ==\t64\n", "not a GGUF"),
        ("llama.cpp:gpt-2", "YQ==\tYQ==\t4\t1\t1\n", "pair encoder"),
        ("python:no_such_module:f", "YQ==\t64\n", "No module named"),
    ],
)
def test_bad_input_exits_with_2(tmp_path, model, tsv, message):
    (tmp_path / "a.tsv").write_text(tsv)
    assert message in edgeproof("check", model, "a.tsv", cwd=tmp_path, status=2).stderr


def test_an_input_is_never_overwritten(tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    edgeproof("reference", GPT2, "--corpus", "a.txt", "-o", "./a.txt", cwd=tmp_path, status=2)
    assert (tmp_path / "a.txt").read_text() == "mine"


def test_truncation_and_padding_in_the_file_are_switched_off(tiny_folder, tmp_path):
    spec = load(tiny_folder / "tokenizer.json")
    spec["truncation"] = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    spec["padding"] = {
        "strategy": {"Fixed": 9},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "!",
    }
    (tmp_path / "other name.json").write_text(json.dumps(spec))
    assert len(Reference(str(tmp_path / "other name.json")).encode(Mode(), ["abcd"])[0]) == 4


@pytest.mark.parametrize("flags", [(True, True), (False, False)])
def test_converted_smollm2_is_identical(smol, tmp_path, flags):
    total = write_reference(Reference(SMOLLM2), tmp_path / "a.tsv", Corpus(), Mode("encode", *flags))
    with open_candidate(smol) as candidate:
        assert check(candidate, tmp_path / "a.tsv")["identical"] == total


def test_llama_cpps_own_cases_pass(tmp_path):
    with_cases = [path for path in vocabularies().values() if path.with_suffix(".gguf.inp").exists()]
    assert len(with_cases) >= 15
    for path in with_cases:
        texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
        rows = path.with_suffix(".gguf.out").read_text().splitlines()
        lines = [
            text_column(text) + b"\t" + ids_column(row.split()) for text, row in zip(texts, rows, strict=True)
        ]
        (tmp_path / "a.tsv").write_bytes(
            b"\n".join([b"# add_special: false", b"# parse_special: false", *lines])
        )
        with open_candidate(path) as candidate:
            assert check(candidate, tmp_path / "a.tsv")["identical"] == len(texts) > 40, path.name


WITHOUT_DIAGNOSIS = """
import sys
import edgeproof
from edgeproof.conformance.check import LazyExplainer, run_check
from pathlib import Path

def is_loaded():
    return any(name.startswith("edgeproof.conformance.diagnosis") for name in sys.modules)

def causes(port):
    with edgeproof.open_candidate(port) as candidate:
        explainer = LazyExplainer(candidate, lambda: edgeproof.Reference({minilm!r}))
        return [cause.id for cause in run_check(candidate, Path("texts.tsv"), explainer=explainer).causes]

edgeproof.reference({minilm!r}, "texts.tsv")
edgeproof.reference({minilm!r}, "pairs.tsv", pairs=True)
edgeproof.reference({smollm2!r}, "chat.tsv", chat=True)
assert not is_loaded(), "by writing a TSV"
checked = edgeproof.check("python:port.py:right", "texts.tsv")
assert checked.identical == checked.total and causes("python:port.py:right") == []
assert not is_loaded(), "by checking a correct port"
assert causes("python:port.py:unclosed") == ["eos-missing"] and is_loaded()
"""


def test_the_diagnosis_is_imported_only_at_a_checks_first_mismatch(tmp_path):
    (tmp_path / "port.py").write_text(
        f"import edgeproof\ntokenizer = edgeproof.Reference({MINILM!r}).tokenizer\n"
        "right = lambda text: tokenizer.encode(text).ids\nunclosed = lambda text: right(text)[:-1]\n"
    )
    run([sys.executable, "-c", WITHOUT_DIAGNOSIS.format(minilm=MINILM, smollm2=SMOLLM2)], cwd=tmp_path)


RIGHT_VALUES = {
    XLMR: {
        "\ufb01n": [0, 2270, 2],
        "\xaa\u0300": [0, 10, 2],
        "a</s>b": [0, 10, 2, 876, 2],
        "": [0, 2],
        "\U0001d400": [0, 62, 2],
    },
    MINILM: {
        "\ud55c": [101, 1469, 30006, 30021, 102],
        "sun\tflower": [101, 3103, 6546, 102],
        "3+4": [101, 1017, 1009, 1018, 102],
    },
    GPT2: {"x\n\ny": [87, 198, 198, 88]},
    T5: {"": [1], "7\ufe0f\u20e3": [489, 2, 1]},
}


@pytest.mark.parametrize("tokenizer", RIGHT_VALUES)
def test_the_reference_gives_the_published_ids(tokenizer):
    assert Reference(tokenizer).encode(Mode(), list(RIGHT_VALUES[tokenizer])) == list(
        RIGHT_VALUES[tokenizer].values()
    )
