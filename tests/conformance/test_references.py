import base64
import codecs
import shutil
import unicodedata
from functools import cache

import pytest
import sentencepiece
import tiktoken
from common import MINILM, XLMR
from makers_files import mistral_file, rank_file
from support import ROOT, edgeproof, gate, python_command, write_params
from tokenizers import Tokenizer

from edgeproof import EdgeproofError, PairEncoder, Reference, audit, check, hunt, reference
from edgeproof.conformance.protocol import Mode, column_ids, column_text
from edgeproof.conformance.reference import ReferenceOptions
from edgeproof.conformance.reference.rank_file import FAMILIES
from edgeproof.llama.source import vocabulary
from edgeproof.models.locate import ModelFiles
from edgeproof.models.pre_tokenizers import GPT2_PATTERN

BYTES = "command:" + python_command(ROOT / "examples/adapters/adapter.py")
opened = cache(Reference)


def rows(path):
    lines = (line.split(b"\t") for line in path.read_bytes().splitlines() if not line.startswith(b"#"))
    return [(column_text(text), column_ids(ids)) for text, ids in lines]


def causes(candidate, tokenizer, only="sentences,starts-and-ends", **options):
    return {
        each.id: each for each in hunt(candidate, tokenizer, 600, only=only, timeout=60, **options).findings
    }


@pytest.fixture
def ranks(tmp_path):
    tokens = [bytes([byte]) for byte in range(256)] + [b"th", b"the", b" the", b"12"]
    path = tmp_path / "small.tiktoken"
    path.write_bytes(
        b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    )
    return path


@pytest.mark.parametrize(
    "find", [lambda: mistral_file("tokenizer.model.v1"), lambda: ModelFiles(XLMR).sentencepiece()]
)
def test_a_bare_sentencepiece_model_gives_its_own_ids_and_causes(tmp_path, find):
    path = str(find())
    theirs = sentencepiece.SentencePieceProcessor(path)
    total = reference(path, tmp_path / "a.tsv")
    assert all(ids == theirs.encode(text) for text, ids in rows(tmp_path / "a.tsv"))
    assert "# add_special: false" in (tmp_path / "a.tsv").read_text()
    assert check(lambda text: theirs.encode(text), tmp_path / "a.tsv").identical == total
    assert list(causes(lambda text: theirs.encode(text.lower()), path, "sentences")) == ["lowercase-added"]


def test_a_folders_settings_add_the_opening_token(tmp_path):
    shutil.copy(mistral_file("tokenizer.model.v1"), tmp_path / "tokenizer.model")
    (tmp_path / "tokenizer_config.json").write_text('{"add_bos_token": true}')
    named, folder = (Reference(path) for path in (tmp_path / "tokenizer.model", tmp_path))
    (bare,) = named.encode(named.effective_mode(Mode()), ["Hi"])
    assert folder.encode(folder.effective_mode(Mode()), ["Hi"]) == [[1, *bare]]
    assert folder.encode_prompts(["<s>Hi</s>"]) == [[1, *bare, 2]]


def test_tekken_gives_mistrals_ids_and_causes():
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    path = mistral_file("tekken_240718.json")
    theirs, ours, texts = Tekkenizer.from_file(path), opened(path), ["Héllo [INST] 123\n", ""]
    assert ours.encode(Mode(), texts) == [theirs.encode(text, True, False) for text in texts]
    assert list(causes(lambda text: theirs.encode(text, False, False), ours, "sentences")) == ["bos-missing"]


def test_llama_cpps_vocabularies_against_the_makers_files():
    llama3 = opened(rank_file("llama3"), ReferenceOptions("llama3"))
    assert llama3.encode(Mode(), ["Hello world<|eot_id|>"]) == [[128000, 9906, 1917, 128009]]
    assert not causes("llama.cpp:llama-bpe", llama3)
    assert "nfc-off" in causes("llama.cpp:qwen2", rank_file("qwen2"), family="qwen2")


def test_the_families_agree_with_tiktokens_own_definitions(monkeypatch):
    from tiktoken_ext import openai_public

    texts = ["It's 12345 DON'T  \n\n a/\n", "HelloWorld  \n ", unicodedata.normalize("NFD", " é中\r\n")]
    pieces = {text[a:b].encode() for text in texts for a in range(len(text)) for b in range(a, len(text) + 1)}
    made_up = {
        token: rank for rank, token in enumerate(sorted(pieces | {bytes([byte]) for byte in range(256)}))
    }
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: made_up)
    for name in ("r50k_base", "cl100k_base", "o200k_base"):
        theirs, ours = getattr(openai_public, name)(), FAMILIES[name]
        assert {token: id for id, token in enumerate(ours.specials, ours.size) if token} == theirs[
            "special_tokens"
        ]
        first, second = (
            tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=made_up, special_tokens={}).encode_batch(
                texts
            )
            for pattern in (theirs["pat_str"], ours.pattern)
        )
        assert first == second


def test_a_rank_file_needs_its_family_or_a_pattern(ranks, tmp_path):
    for options, message in (
        ({}, "needs --family or --pattern"),
        ({"family": "lama3"}, "Did you mean 'llama3'"),
        ({"family": "qwen2"}, "has 260 ranks"),
        ({"pattern": "("}, "cannot use that pattern"),
    ):
        with pytest.raises(EdgeproofError, match=message):
            reference(ranks, tmp_path / "a.tsv", **options)
    reference(ranks, tmp_path / "a.tsv", pattern=GPT2_PATTERN)
    clean = rows(tmp_path / "a.tsv")
    assert any(258 in ids for _, ids in clean)
    ranks.write_bytes(codecs.BOM_UTF8 + ranks.read_bytes().replace(b"\n", b"\r\n\r\n"))
    reference(ranks, tmp_path / "a.tsv", pattern=GPT2_PATTERN)
    assert rows(tmp_path / "a.tsv") == clean
    ranks.write_bytes(ranks.read_bytes().replace(b"\n", b""))  # Only CR is left to end a line.
    reference(ranks, tmp_path / "a.tsv", pattern=GPT2_PATTERN)
    assert rows(tmp_path / "a.tsv") == clean
    ranks.write_bytes(ranks.read_bytes()[:800].rpartition(b"\r")[0])
    with pytest.raises(EdgeproofError, match="cut short"):
        reference(ranks, tmp_path / "a.tsv", pattern=GPT2_PATTERN)


def test_without_a_verified_equivalent_the_cause_is_unknown(ranks):
    # tiktoken drops what a pattern does not match, and `tokenizers` keeps it.
    found = causes(lambda text: list(text.encode()), ranks, "sentences", pattern="[a-z]+")
    assert found and all(finding.stage == "unknown" for finding in found.values())


OTHERS = {
    b"": "empty",
    b"GGUF\3\0\0\0\xff": "a GGUF model",
    b'\x10\0\0\0\0\0\0\0{"a":\xff': "safetensors",
    b"PK\3\4\xff": "zip archive",
    b"\x08\x07\x12\x07pytorch\xff": "ONNX",
    b"version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer",
    b"<!DOCTYPE html>": "a web page",
    b"[PAD]\n[UNK]\n": "vocab.txt",
    b"#version: 0.2\n": "merges.txt",
    b'{"a": 0, "b": 1}': "vocab.json",
    b'{"tokenizer_class": "x"}': "settings",
    b"{% for m in messages %}": "Jinja template",
    b"\xfe\0\xfd": "binary file",
    b"\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02\n\xff": "damaged or cut short",
}


@pytest.mark.parametrize("contents", OTHERS)
def test_a_file_of_another_kind_is_named(tmp_path, contents):
    (tmp_path / "tokenizer.model").write_bytes(contents)
    with pytest.raises(EdgeproofError, match=OTHERS[contents]) as error:
        Reference(tmp_path / "tokenizer.model")
    assert "Save the file" not in str(error.value)


def test_what_needs_a_tokenizer_json_says_so(ranks):
    for call in (lambda: audit(vocabulary("gpt-2"), ranks), lambda: PairEncoder(ranks)):
        with pytest.raises(EdgeproofError, match="is a tiktoken rank file.*needs a tokenizer.json"):
            call()


def test_a_program_is_a_reference_for_texts_pairs_and_chat(tmp_path):
    total = reference(BYTES, tmp_path / "a.tsv")
    assert check(lambda text: list(text.encode()), tmp_path / "a.tsv").identical == total > 2000
    found = causes(lambda text: list(text.replace("\t", " ").encode()), BYTES, cases=3000)
    assert {id: finding.text for id, finding in found.items()} == {"unknown-control": "\t"}
    assert not causes(None, BYTES, "pairs", command=BYTES[8:], pairs=True, cases=500)
    assert not causes(None, BYTES + " chat", "roles", command=BYTES[8:] + " chat", chat=True)
    assert causes(lambda messages: [1], BYTES + " chat", "roles", chat=True)
    for options, message in (
        ({"decode": True}, "cannot be the reference"),
        ({"family": "qwen"}, "rank file"),
    ):
        with pytest.raises(EdgeproofError, match=message):
            reference(BYTES, tmp_path / "b.tsv", **options)
    assert (
        "reference program fails"
        in edgeproof("reference", "command:false", "-o", tmp_path / "b.tsv", status=2).stderr
    )


def test_a_study_asks_a_reference_program_again(ranks, tmp_path):
    (tmp_path / "step.txt").write_text("0")
    (tmp_path / "a.txt").write_text("ab\n")
    (tmp_path / "right.py").write_text(
        "import base64, sys\nstep = int(open('step.txt').read())\n"
        "for line in sys.stdin: print(*(byte + step for byte in base64.b64decode(line)), sep=',', flush=True)\n"
    )
    entry = {"command": BYTES[8:], "corpus": "a.txt", "hunt_seconds": 0}
    checks = {
        "program": entry | {"tokenizer": "command:" + python_command("right.py")},
        "ranks": entry | {"tokenizer": ranks, "pattern": GPT2_PATTERN, "files": []},
    }
    write_params(tmp_path, checks=checks)
    edgeproof("run", cwd=tmp_path)
    gate(tmp_path, 0)
    (tmp_path / "step.txt").write_text("1")
    assert "program" in edgeproof("gate", cwd=tmp_path, status=1).stdout
    edgeproof("run", cwd=tmp_path)
    assert gate(tmp_path, 1).count("FAIL ") == 1


@pytest.mark.parametrize("strategy", ["only_first", "only_second"])
def test_pairs_take_the_truncation_strategy(tmp_path, strategy):
    path = str(ModelFiles(MINILM).required("tokenizer.json"))

    def encoder(strategy):
        def encode_pair(query, document, max_len, tokenizer=Tokenizer.from_file(path)):  # noqa: B008
            tokenizer.enable_truncation(max_len, strategy=strategy)
            tokenizer.enable_padding(length=max_len)
            return tokenizer.encode(query, document)

        return encode_pair

    total = reference(MINILM, tmp_path / "a.tsv", pairs=True, truncation=strategy)
    result = check(encoder(strategy), tmp_path / "a.tsv")
    assert result.identical == total and result.reference.truncation == strategy
    found = causes(encoder("longest_first"), MINILM, "pairs", pairs=True, truncation=strategy, cases=500)
    assert list(found) == ["truncation-longest-first"]
