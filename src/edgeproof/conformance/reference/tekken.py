"""Mistral's tekken.json, through mistral-common."""

import codecs
from base64 import b64decode
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeproof.conformance.byte_level import bytes_to_characters
from edgeproof.conformance.protocol import Mode
from edgeproof.conformance.reference import equivalent
from edgeproof.conformance.reference.base import Reference, parsing_controls
from edgeproof.conformance.reference_tokenizer import Stages
from edgeproof.errors import EdgeproofError
from edgeproof.models.file_kinds import TEKKEN
from edgeproof.models.locate import ModelFiles
from edgeproof.system.files import read_json, sha256


class TekkenReference(Reference):
    @classmethod
    def recognises(cls, files: ModelFiles) -> bool:
        return files.kind == TEKKEN

    def load(self) -> None:
        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        path = self.files.main
        stored = read_json(path)
        try:
            # mistral-common reads only from a path, and rejects a byte-order mark.
            with TemporaryDirectory() as folder:
                copy = Path(folder, "tekken.json")
                copy.write_bytes(path.read_bytes().removeprefix(codecs.BOM_UTF8))
                self._tekken = Tekkenizer.from_file(copy)
        except (ValueError, LookupError, TypeError, AssertionError) as error:
            raise EdgeproofError(f"{path}: mistral-common cannot load it ({str(error)[:200]}).") from None
        first, size = self._tekken.num_special_tokens, self._tekken.n_words
        self._pattern = stored["config"]["pattern"]
        self._ranks = {
            b64decode(each["token_bytes"]): first + each["rank"] for each in stored["vocab"][: size - first]
        }
        self._controls = {self._tekken.id_to_piece(id): id for id in range(first)}

    def fingerprint(self) -> dict[str, str]:
        return {
            "tokenizer_sha256": sha256(self.files.main),
            "library": f"mistral-common {version('mistral-common')}",
        }

    def effective_mode(self, mode: Mode) -> Mode:
        return mode._replace(parse_special=False)

    def encode(self, mode: Mode, texts: Sequence[str]) -> list[list[int]]:
        return [self._tekken.encode(text, bos=mode.add_special, eos=False) for text in texts]

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy

        return [self._tekken.decode(list(each), SpecialTokenPolicy.KEEP) for each in ids]

    def vocabulary(self) -> dict[int, str]:
        plain = {id: bytes_to_characters(token) for token, id in self._ranks.items()}
        return plain | {id: token for token, id in self._controls.items()}

    @property
    def added_tokens(self) -> list[str]:
        return list(self._controls)

    @property
    def named_tokens(self) -> dict[str, str]:
        return {"bos_token": "<s>", "eos_token": "</s>"}

    @cached_property
    def _encode_prompt(self) -> Callable[[str], list[int]]:
        return parsing_controls(self._controls, lambda text: self._tekken.encode(text, bos=False, eos=False))

    def encode_prompts(self, prompts: Sequence[str]) -> list[list[int]]:
        return list(map(self._encode_prompt, prompts))

    @cached_property
    def stages(self) -> Stages | None:
        opening = equivalent.framing({"<s>": self._tekken.bos_id}, {})
        return equivalent.verified(
            self, equivalent.of_ranks(self._ranks, self._pattern, {}, post_processor=opening)
        )
