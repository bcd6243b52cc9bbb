"""Detecting a file's format from its contents, to choose a tokenizer's reader or to say why there is none."""

import codecs
import mmap
import re
from pathlib import Path

JSON = "a JSON file"
TEKKEN = "a tekken.json"
SENTENCEPIECE = "a SentencePiece model"
RANKS = "a tiktoken rank file"
HEAD_BYTES = 4096

# The first pattern that matches the start of the file decides.
_SIGNATURES = {
    rb"\s*\Z": "empty",
    rb"GGUF": "a GGUF model, which is a candidate and not a reference",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"PK\x03\x04": "a zip archive or a PyTorch checkpoint",
    rb"\x1f\x8b": "a gzip archive; unpack it",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb".{4}\0{4}\{": "a safetensors file of weights",
    rb".{4}TFL3": "a TensorFlow Lite model",
    rb"\x08.[\x12\x1a\x22\x28\x3a]": "an ONNX model",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; a tokenizer's own files are UTF-8",
    # A protobuf that starts with a vocabulary entry: its text, then the tag of its score.
    rb"\n.\n.[^\x15]{1,64}\x15": SENTENCEPIECE,
    rb"\s*(?i:<!doctype html|<html)": "a web page; download the raw file",
    rb"\s*\{[%{#]": "a Jinja template; pass it as --chat-template",
    rb"\s*[{\[]\s*[\"{}\]]": JSON,
    rb"\s*[A-Za-z0-9+/]{2}(?:==|[A-Za-z0-9+/][A-Za-z0-9+/=]*)[ \t]+\d+\s*(?:[\r\n]|\Z)": RANKS,
    rb"#version": "a merges.txt, which is only a part of a tokenizer",
    rb"\[PAD\]\r?\n": "a vocab.txt, which is only a part of a tokenizer",
}


def _is_tekken(path: Path) -> bool:
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return all(data.find(key) >= 0 for key in (b'"default_num_special_tokens"', b'"token_bytes"'))


def kind_of(path: Path) -> str:
    """The file's format, as a phrase that can follow "the file is"."""
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, head, re.S):
            return TEKKEN if kind == JSON and _is_tekken(path) else kind
    return "a binary file of another kind" if b"\0" in head else "a text file of another kind"


def kind_of_json(value: object) -> str | None:
    """Recognise the JSON files in a model's folder that users mistake for tokenizer.json. None for any other."""
    if not isinstance(value, dict) or "model" in value:
        return None
    if value.keys() & {"tokenizer_class", "added_tokens_decoder", "chat_template", "bos_token", "unk_token"}:
        return "a tokenizer's settings, and not the tokenizer"
    if value.keys() & {"architectures", "model_type"}:
        return "a model's config.json"
    if value and all(isinstance(id, int) for id in value.values()):
        return "a vocab.json, which is only a part of a tokenizer"
    return None
