import json
import shutil
import struct

import pytest
from common import GPT2, MINILM, SMOLLM2, XLMR
from support import edgeproof, load

from edgeproof.conformance.audit import audit
from edgeproof.llama.gguf_header import read_metadata
from edgeproof.llama.source import vocabulary


@pytest.mark.parametrize(
    ("name", "tokenizer"), [("gpt-2", GPT2), ("bert-bge", MINILM), ("nomic-bert-moe", XLMR)]
)
def test_shipped_vocabularies_match_their_originals(name, tokenizer):
    assert audit(vocabulary(name), tokenizer)["identical"]


def test_exit_status(smol, tmp_path):
    edgeproof("audit", smol, "--tokenizer", SMOLLM2)
    edgeproof("audit", smol, "--tokenizer", GPT2, "--json", tmp_path / "a.json", status=1)
    assert {"tokens", "merges", "pre-tokenizer"} <= {
        i["item"] for i in load(tmp_path / "a.json")["items"] if i["count"]
    }


CHANGES = {
    "tokens": ("tokenizer.json", lambda spec: spec["model"]["vocab"].update({"!": 1, '"': 0})),
    "merges": ("tokenizer.json", lambda spec: spec["model"]["merges"].reverse()),
    "token types": (
        "tokenizer.json",
        lambda spec: spec["added_tokens"].append(spec["added_tokens"][0] | {"id": 257, "content": "the"}),
    ),
    "special ids": ("tokenizer_config.json", lambda settings: settings.update(eos_token="<|im_start|>")),
    "chat template": ("tokenizer_config.json", lambda settings: settings.update(chat_template="{{ x }}")),
    "flags": (
        "tokenizer.json",
        lambda spec: spec.update(
            post_processor={
                "type": "BertProcessing",
                "cls": ["<|im_start|>", 258],
                "sep": ["<|im_end|>", 259],
            }
        ),
    ),
}


@pytest.mark.parametrize("item", CHANGES)
def test_each_kind_of_difference_is_told_apart(tiny, tiny_folder, tmp_path, item):
    folder, (name, change) = shutil.copytree(tiny_folder, tmp_path / "changed"), CHANGES[item]
    content = load(folder / name)
    change(content)
    (folder / name).write_text(json.dumps(content))
    assert [
        found["item"] for found in audit(tiny, str(folder))["items"] if found["status"] == "different"
    ] == [item]


def test_one_changed_score_is_found(tmp_path):
    scores = read_metadata(vocabulary("nomic-bert-moe"))["tokenizer.ggml.scores"]
    old, new = struct.pack("<3f", *scores[500:503]), struct.pack("<3f", scores[500], -1.0, scores[502])
    (tmp_path / "a.gguf").write_bytes(vocabulary("nomic-bert-moe").read_bytes().replace(old, new))
    (found,) = (item for item in audit(tmp_path / "a.gguf", XLMR)["items"] if item["count"])
    assert (found["item"], found["count"], found["examples"][0]["at"]) == ("scores", 1, 501)


@pytest.mark.parametrize(("stop_ids", "status"), [(259, 0), ([259], 0), ([259, 16], 1)])
def test_every_stop_id_must_stop_llama_cpp(tiny, tiny_folder, tmp_path, stop_ids, status):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stop_ids}))
    shown = edgeproof("audit", tiny, "--tokenizer", folder, status=status).stdout
    assert ("stop ids        different     1 of 2. 16: " in shown) == bool(status)
    assert ("The file matches" in shown) != bool(status)


def test_an_item_that_was_not_compared_is_not_a_match(tiny, tiny_folder, tmp_path):
    (tmp_path / "a.gguf").write_bytes(tiny.read_bytes().replace(b"gpt-2", b"phi-2"))
    shown = edgeproof("audit", tmp_path / "a.gguf", "--tokenizer", tiny_folder, status=1).stdout
    assert "not compared: pre-tokenizer" in shown and "The file matches" not in shown
