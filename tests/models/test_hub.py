"""Fetching from a mock hub on loopback, and the ways in which that can fail."""

import sys
from pathlib import Path

import gguf
import pytest
from support import edgeproof, run

from edgeproof import EdgeproofError
from edgeproof.models.locate import find_gguf

COMMIT = "a" * 40
PAGE = b"<html>Sign in to the network</html>"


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


def test_the_users_cache_is_used_and_repaired(hub, tiny, tiny_folder):
    hub.files = {(COMMIT, "m.gguf"): tiny.read_bytes()}
    theirs = "import huggingface_hub as hub; print(hub.hf_hub_download('test/model', 'm.gguf'))"
    cached = Path(run([sys.executable, "-c", theirs], env=hub.env).stdout.strip())
    hub.requests.clear()
    edgeproof(
        "audit", "hf:test/model/m.gguf", "--tokenizer", tiny_folder, env=hub.env | {"HF_HUB_OFFLINE": "1"}
    )
    assert not hub.requests
    cached.write_bytes(b"GGUF rot")
    audit(hub, tiny_folder, f"hf:test/model/m.gguf@{COMMIT}", 0)
    assert cached.read_bytes() == tiny.read_bytes()


@pytest.fixture
def reference(hub, tiny_folder, tmp_path):
    hub.files = {(COMMIT, "tokenizer.json"): (tiny_folder / "tokenizer.json").read_bytes()}
    (tmp_path / "corpus.txt").write_text("a line\n")
    command = ("reference", "test/model", "--corpus", tmp_path / "corpus.txt", "-o", tmp_path / "a.tsv")
    return lambda status=0, **env: edgeproof(*command, env=hub.env | env, status=status).stderr


@pytest.mark.parametrize(
    ("failures", "message"),
    [
        ([("tokenizer.json", 404, b"", {})], "has no file 'tokenizer.json'"),
        ([("tokenizer.json", 200, PAGE, {})], "is not the hub's"),
        ([("tokenizer.json", 200, PAGE, {"ETag": '"page"', "X_Repo_Commit": COMMIT})] * 2, "lists no hash"),
        ([("/api/", 200, PAGE, {})], "is not the hub's"),
        ([("/api/", 302, b"", {"Location": "/api/again"})] * 21, "stuck in a redirect loop"),
    ],
)
def test_a_wrong_reply_is_reported_and_not_cached(hub, reference, failures, message):
    hub.failures = list(failures)
    assert message in reference(status=2)
    reference()


def test_a_busy_hub_is_asked_again(hub, reference):
    hub.failures = [(path, status, b"", {}) for path in ("/api/", "tokenizer.json") for status in (429, 503)]
    reference()
    assert not hub.failures


def test_a_socks_proxy_is_named(hub, reference):
    proxy = f"socks4://127.0.0.1:{hub.server_port}"
    for address in (proxy, proxy.replace("socks4", "socks5")):
        assert "proxy in the environment" in reference(status=2, ALL_PROXY=address, all_proxy=address)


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
