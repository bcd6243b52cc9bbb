import hashlib
import json
import shutil

import gguf
import pytest
from common import SMOLLM2
from hypothesis import given
from hypothesis import strategies as st
from support import edgeproof, load, shared, write_tiny_llama

from edgeproof import EdgeproofError
from edgeproof.llama.gguf_header import read_metadata
from edgeproof.models.convert import convert
from edgeproof.models.locate import find_gguf
from edgeproof.models.quantize import stored_weight_type

COMMIT = "a" * 40


def test_conversion_reproduces_upstream(tmp_path):
    upstream = load(shared("smollm2-135m-upstream-f16.json"))
    edgeproof("convert", SMOLLM2, "-o", tmp_path / "smol.gguf")
    metadata = read_metadata(tmp_path / "smol.gguf")
    for key, expected in upstream["metadata"].items():
        value = metadata[key]
        if isinstance(value, list):
            value = {
                "items": len(value),
                "sha256_of_json": hashlib.sha256(json.dumps(value).encode()).hexdigest(),
            }
        assert value == expected, key
    tensors = gguf.GGUFReader(tmp_path / "smol.gguf").tensors
    assert {t.name: hashlib.sha256(t.data.tobytes()).hexdigest() for t in tensors} == upstream["tensors"]


@pytest.mark.parametrize("weights", ["f32", "bf16", "Q8_0", "q4_0"])
def test_weight_types(tiny_folder, tmp_path, weights):
    convert(str(tiny_folder), tmp_path / "out.gguf", weights)
    assert stored_weight_type(tmp_path / "out.gguf") == weights.lower()
    assert [path.name for path in tmp_path.iterdir()] == ["out.gguf"]


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"architectures": ["Qwen3ForCausalLM"]}, "Qwen3ForCausalLM"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "llama3"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({}, "pre-tokenizer"),
    ],
)
def test_what_cannot_be_exact_is_refused(tmp_path, config, named):
    folder = write_tiny_llama(tmp_path / "model", **config)
    if not config:
        spec = load(folder / "tokenizer.json") | {"pre_tokenizer": {"type": "Whitespace"}}
        (folder / "tokenizer.json").write_text(json.dumps(spec))
    with pytest.raises(EdgeproofError, match=f"{named}.*convert_hf_to_gguf"):
        convert(str(folder), tmp_path / "out.gguf")
    assert not list(tmp_path.glob("*.gguf*"))


def test_a_folder_means_its_only_gguf(tiny, tmp_path):
    shutil.copy(tiny, tmp_path / "one.gguf")
    assert find_gguf(str(tmp_path)) == tmp_path / "one.gguf"
    shutil.copy(tiny, tmp_path / "two.gguf")
    with pytest.raises(EdgeproofError, match="holds 2 GGUF"):
        find_gguf(str(tmp_path))


@pytest.mark.parametrize("size", [10, 2000, -1])
def test_a_truncated_gguf_is_named(tiny, tmp_path, size):
    (tmp_path / "cut.gguf").write_bytes(tiny.read_bytes()[:size])
    with pytest.raises(EdgeproofError, match="truncated"):
        find_gguf(str(tmp_path / "cut.gguf"))


@given(st.integers(4, 9000), st.binary(min_size=1, max_size=8))
def test_a_damaged_header_is_read_or_refused(tiny, at, damage):
    data, path = tiny.read_bytes(), tiny.with_name("damaged")
    path.write_bytes(data[:at] + damage + data[at + len(damage) :])
    try:
        assert isinstance(read_metadata(path), dict)
    except EdgeproofError as error:
        assert str(path) in str(error)


def audit(hub, tiny_folder, model, status):
    return edgeproof("audit", model, "--tokenizer", tiny_folder, env=hub.env, status=status).stderr


def test_each_way_for_a_fetch_to_fail_has_its_message(hub, tiny, tiny_folder):
    hub.files = {(COMMIT, "m.gguf"): tiny.read_bytes(), (COMMIT, "cut.gguf"): tiny.read_bytes()[:-99]}
    assert "is gated" in audit(hub, tiny_folder, "hf:test/gated/m.gguf", 2)
    assert "was not found" in audit(hub, tiny_folder, "hf:test/absent/m.gguf", 2)
    assert "has no file 'other.gguf'" in audit(hub, tiny_folder, "hf:test/model/other.gguf", 2)
    assert "truncated" in audit(hub, tiny_folder, "hf:test/model/cut.gguf", 2)
    hub.corrupt = True
    assert "wrong SHA-256" in audit(hub, tiny_folder, "hf:test/model/m.gguf", 2)
    hub.corrupt = False
    audit(hub, tiny_folder, "hf:test/model/m.gguf", 0)
    hub.shutdown()
    hub.server_close()
    audit(hub, tiny_folder, "hf:test/model/m.gguf", 0)  # Offline with a warm cache.
    assert "No network" in audit(hub, tiny_folder, "hf:test/unseen/m.gguf", 2)


def test_a_download_resumes_and_a_damaged_cache_heals(hub, tiny, tiny_folder):
    hub.files = {(COMMIT, "m.gguf"): tiny.read_bytes()}
    folder = hub.cache / "hub" / "test%2Fmodel" / COMMIT
    folder.mkdir(parents=True)
    (folder / ".m.gguf.download").write_bytes(tiny.read_bytes()[:5000])
    audit(hub, tiny_folder, f"hf:test/model/m.gguf@{COMMIT}", 0)
    assert [byte_range for method, _, byte_range in hub.requests if method == "GET"] == ["bytes=5000-"]
    (folder / "m.gguf").write_bytes(b"GGUF rot")
    audit(hub, tiny_folder, f"hf:test/model/m.gguf@{COMMIT}", 0)
    assert (folder / "m.gguf").read_bytes() == tiny.read_bytes()


def test_a_split_gguf_is_fetched_whole_and_runs(hub, tiny, tiny_folder, tmp_path):
    reader = gguf.GGUFReader(tiny)
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=20)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(
                name, field.contents(), field.types[0], field.types[1] if field.types[1:] else None
            )
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    for step in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        step()
    hub.files = {(COMMIT, f"q/{part.name}"): part.read_bytes() for part in tmp_path.glob("m-*.gguf")}
    audit(hub, tiny_folder, "hf:test/model/q/m-00001-of-00002.gguf", 0)
    (fetched,) = hub.cache.rglob("m-00002-of-00002.gguf")
    outputs = [
        edgeproof("generate", model, "--raw", "the", "--max-tokens", 8).stdout
        for model in (tiny, fetched.parent)
    ]
    assert outputs[0] == outputs[1]
    fetched.unlink()
    with pytest.raises(EdgeproofError, match="00002-of-00002.gguf: no such file"):
        find_gguf(str(fetched.parent))


def test_a_small_file_must_match_its_git_blob_id(hub, tiny_folder, tmp_path):
    hub.files = {(COMMIT, "tokenizer.json"): (tiny_folder / "tokenizer.json").read_bytes() + b"\t"}
    command = ("reference", "test/model", "-o", tmp_path / "a.tsv")
    hub.corrupt = True
    for _attempt in range(2):
        assert "wrong git blob id" in edgeproof(*command, env=hub.env, status=2).stderr
    hub.corrupt = False
    edgeproof(*command, env=hub.env)
