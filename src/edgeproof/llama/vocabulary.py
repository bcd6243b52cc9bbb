"""llama.cpp's tokenizer, loaded without the model's weights."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

import llama_cpp

from edgeproof.errors import EdgeproofError
from edgeproof.llama import installed
from edgeproof.llama.gguf_header import read_metadata


class Vocabulary:
    def __init__(self, path: Path) -> None:
        installed.initialise()
        options = llama_cpp.llama_model_default_params()
        options.vocab_only = True
        self.model = llama_cpp.llama_model_load_from_file(os.fsencode(path), options)
        if not self.model:
            read_metadata(path)  # If the file is corrupt, this raises a clearer error than llama.cpp's.
            raise EdgeproofError(
                f"{path}: llama.cpp cannot load its vocabulary ({installed.logged_error()})."
            )
        self._vocab = llama_cpp.llama_model_get_vocab(self.model)
        self.size: int = llama_cpp.llama_vocab_n_tokens(self._vocab)
        if not self.size or not llama_cpp.llama_vocab_type(self._vocab):
            raise EdgeproofError(f"{path} holds no vocabulary.")
        self.pre_tokenizer = self._metadata("tokenizer.ggml.pre") or "default"
        self._ids = (llama_cpp.llama_token * 4096)()

    def _metadata(self, key: str) -> str:
        value = ctypes.create_string_buffer(256)
        llama_cpp.llama_model_meta_val_str(self.model, key.encode(), value, len(value))
        return value.value.decode(errors="replace")

    def stops_on(self, token: int) -> bool:
        """Whether llama.cpp stops generating at this token: the file names it, or llama.cpp recognises its text."""
        return 0 <= token < self.size and bool(llama_cpp.llama_vocab_is_eog(self._vocab, token))

    def close(self) -> None:
        llama_cpp.llama_model_free(self.model)

    def encode(self, text: bytes, add_special: bool, parse_special: bool) -> list[int]:
        count = llama_cpp.llama_tokenize(
            self._vocab, text, len(text), self._ids, len(self._ids), add_special, parse_special
        )
        if count >= 0:
            return self._ids[:count]
        # The buffer was too small, and the negative count is the size that is needed.
        self._ids = (llama_cpp.llama_token * -count)()
        return self.encode(text, add_special, parse_special)

    def _require_in_vocabulary(self, ids: Sequence[int]) -> None:
        if any(token >= self.size for token in ids):
            raise EdgeproofError(f"an id is outside the vocabulary of {self.size}")

    def piece(self, token: int) -> bytes:
        self._require_in_vocabulary([token])
        # Given an empty buffer, llama.cpp returns the negative of the size that it needs.
        size = -llama_cpp.llama_token_to_piece(self._vocab, token, ctypes.create_string_buffer(0), 0, 0, True)
        text = ctypes.create_string_buffer(size)
        llama_cpp.llama_token_to_piece(self._vocab, token, text, size, 0, True)
        return text.raw

    def decode(self, ids: Sequence[int]) -> bytes:
        self._require_in_vocabulary(ids)
        tokens = (llama_cpp.llama_token * len(ids))(*ids)
        size = 16 * len(ids) + 64
        while True:
            text = ctypes.create_string_buffer(size)
            length = llama_cpp.llama_detokenize(self._vocab, tokens, len(ids), text, size, False, True)
            if length >= 0:
                return text.raw[:length]
            size = -length
