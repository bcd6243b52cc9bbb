"""Telling whether two model files behave alike, apart from their weights."""

import re

import pytest
from edited_gguf import with_entry, with_metadata

from edgeproof.llama.behaviour import behaviour_of, behaviour_values
from edgeproof.llama.source import source_tree
from edgeproof.wording.metadata import metadata_differences

CHANGES = {
    "tokenizer.chat_template": ("[INST]{{ messages[0].content }}[/INST]", "the chat template"),
    "tokenizer.chat_template.tool_use": ("{{ tools }}", "a named chat template"),
    "tokenizer.ggml.eos_token_id": (7, "changed from 259 to 7"),
    "tokenizer.ggml.eot_token_id": (7, "was added: 7"),
    "tokenizer.ggml.bos_token_id": (None, "was removed; it was 258"),
    "tokenizer.ggml.add_bos_token": (True, "changed from false to true"),
    "tokenizer.ggml.token_type": (with_entry(258, 1), "token types"),
    "tokenizer.ggml.tokens": (with_entry(258, "<|start|>"), "the vocabulary"),
    "tokenizer.ggml.merges": (["th e", "t h"], 'from ["t h", "th e"] to ["th e", "t h"]'),
    "tokenizer.ggml.pre": ("qwen2", 'from "gpt-2" to "qwen2"'),
    "llama.rope.freq_base": (None, "it was 10000"),
    "llama.rope.scaling.factor": (2.0, "was added: 2"),
    "llama.attention.layer_norm_rms_epsilon": (1e-6, "from 1e-05 to 1e-06"),
    "llama.context_length": (2048, "from 4096 to 2048"),
    "general.sampling.temp": (2.0, "was added"),
    "general.name": ("Phi-3 mini", "strips white space"),
}


@pytest.mark.parametrize("key", CHANGES)
def test_each_change_of_behaviour_is_named(tiny, tmp_path, key):
    change, words = CHANGES[key]
    changed = with_metadata(tiny, tmp_path / "a.gguf", {key: change})
    differences = metadata_differences(behaviour_of(tiny), behaviour_of(changed))
    assert list(differences) == [key] and words in differences[key]


def test_names_licences_and_the_weight_type_may_differ(models, tmp_path):
    described = {"general.name": "Other", "general.license": "mit", "someone.quantized_at": "noon"}
    described |= {"quantize.imatrix.file": "a.dat", "general.quantization_version": 1}
    other = with_metadata(models["q4_0"], tmp_path / "a.gguf", described)
    assert behaviour_of(other) == behaviour_of(models["f16"])


def test_stored_values_keep_their_form(tiny):
    """Results of different versions are compared by these."""
    assert behaviour_of(tiny)["tokenizer.ggml.tokens"] == "260 entries (1ed6da6cd2ba)"
    assert behaviour_of(tiny)["general.architecture"] == '"llama"'


def test_every_key_that_llama_cpp_knows_counts_unless_it_only_describes_the_file():
    table = (source_tree() / "src/llama-arch.cpp").read_text()
    keys = {key.replace("%s", "llama") for key in re.findall(r'\{ LLM_KV_\w+, +"([^"]+)"', table)}
    left_out = keys - behaviour_values(dict.fromkeys(keys, "llama")).keys()
    assert len(keys) > 100 and {key.partition(".")[0] for key in left_out} == {"general", "split"}
