"""A tiktoken rank file, through tiktoken: a token in base64 and its rank on each line."""

import unicodedata
from binascii import a2b_base64
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from edgeproof.conformance.byte_level import bytes_to_characters
from edgeproof.conformance.protocol import Mode
from edgeproof.conformance.reference import equivalent
from edgeproof.conformance.reference.base import Reference
from edgeproof.conformance.reference_tokenizer import Stages
from edgeproof.errors import EdgeproofError, nearest
from edgeproof.models.file_kinds import RANKS
from edgeproof.models.locate import ModelFiles
from edgeproof.models.pre_tokenizers import GPT2_PATTERN, LLAMA3_PATTERN, QWEN2_PATTERN
from edgeproof.models.tokenizer_metadata import read_object
from edgeproof.system.files import read_text, sha256

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_PATTERN = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Llama 3's, except that white space at the very end stays in one piece.
CL100K_PATTERN = LLAMA3_PATTERN.replace(r"|\s*[\r\n]+", r"|\s+\z|\s*[\r\n]+")


class Family(NamedTuple):
    """What a rank file does not hold. The sources are tiktoken_ext, Meta's llama-models and Qwen's qwen-agent."""

    pattern: str
    size: int = 0  # The number of ranks in this family's file.
    specials: Sequence[str | None] = ()  # In order, after the last rank. None is an id that is not used.
    opening: str | None = None
    closing: str | None = None  # The chat template's `eos_token`. It is never added to a text.
    applies_nfc: bool = False


def _bracketed(names: str) -> list[str | None]:
    """Each name as `<|name|>`. A dash is an unused id."""
    return [None if name == "-" else f"<|{name}|>" for name in names.split()]


_LLAMA3 = _bracketed(
    "begin_of_text end_of_text reserved_special_token_0 reserved_special_token_1 finetune_right_pad_id step_id "
    "start_header_id end_header_id eom_id eot_id python_tag image"
) + [f"<|reserved_special_token_{number}|>" for number in range(2, 246)]
_QWEN2 = _bracketed("endoftext im_start im_end")
_QWEN = _QWEN2 + [f"<|extra_{number}|>" for number in range(205)]
_CL100K = _bracketed("- endoftext fim_prefix fim_middle fim_suffix" + " -" * 15 + " endofprompt")
_O200K = _bracketed("- endoftext" + " -" * 18 + " endofprompt")

FAMILIES = {
    "llama3": Family(LLAMA3_PATTERN, 128_000, _LLAMA3, "<|begin_of_text|>", "<|eot_id|>"),
    "qwen": Family(QWEN2_PATTERN, 151_643, _QWEN, closing="<|im_end|>", applies_nfc=True),
    "qwen2": Family(QWEN2_PATTERN, 151_643, _QWEN2, closing="<|im_end|>", applies_nfc=True),
    "r50k_base": Family(GPT2_PATTERN, 50_256, _bracketed("endoftext")),
    "cl100k_base": Family(CL100K_PATTERN, 100_256, _CL100K),
    "o200k_base": Family(O200K_PATTERN, 199_998, _O200K),
}


def read_ranks(path: Path) -> dict[bytes, int]:
    """tiktoken's own reader caches a file by its path, and so would miss a change to it."""
    ranks = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            token, rank = line.split()
            ranks[a2b_base64(token, strict_mode=True)] = int(rank)
        except ValueError:
            raise EdgeproofError(
                f"{path}, line {number}: expected a token in base64, then its rank."
            ) from None
    if any(bytes([byte]) not in ranks for byte in range(256)):
        raise EdgeproofError(f"{path} lacks some of the 256 single bytes. It may be cut short.")
    if len(set(ranks.values())) < len(ranks) or not 0 <= min(ranks.values()) <= max(ranks.values()) < 1 << 24:
        raise EdgeproofError(f"{path}: each token needs a rank of its own, from 0 to {(1 << 24) - 1:,}.")
    return ranks


def _family(path: Path, name: str | None, pattern: str | None, size: int) -> Family:
    fitting = " or ".join(known for known, family in FAMILIES.items() if family.size == size)
    hint = f"It has as many ranks as {fitting}." if fitting else f"Families: {', '.join(FAMILIES)}."
    if name is None:
        if pattern is None:
            raise EdgeproofError(f"{path} is {RANKS}, which needs --family or --pattern. {hint}")
        return Family(pattern)
    if (family := FAMILIES.get(name.strip().lower())) is None:
        raise EdgeproofError(f"There is no family '{name}'. {nearest(name, FAMILIES)}")
    if size != family.size:
        raise EdgeproofError(
            f"{path} has {size:,} ranks, and {name} has {family.size:,}. {hint} For any other, give --pattern alone."
        )
    return family._replace(pattern=pattern or family.pattern)


class RankFileReference(Reference):
    takes_a_pattern = True

    @classmethod
    def recognises(cls, files: ModelFiles) -> bool:
        return files.kind == RANKS

    def load(self) -> None:
        import tiktoken

        path = self.files.main
        self._ranks = read_ranks(path)
        self._family = _family(path, self.options.family, self.options.pattern, len(self._ranks))
        self._specials = self._special_tokens()
        self._opening = {token: self._specials[token] for token in filter(None, [self._family.opening])}
        try:
            self._encoding = tiktoken.Encoding(
                path.name,
                pat_str=self._family.pattern,
                mergeable_ranks=self._ranks,
                special_tokens=self._specials,
            )
        except ValueError as error:
            raise EdgeproofError(f"tiktoken cannot use that pattern: {error}") from None

    def _special_tokens(self) -> dict[str, int]:
        """The family's, or else those that a tokenizer_config.json beside the file lists."""
        if self._family.specials:
            return {token: id for id, token in enumerate(self._family.specials, len(self._ranks)) if token}
        listed = read_object(self.files, "tokenizer_config.json").get("added_tokens_decoder", {})
        return {token["content"]: int(id) for id, token in listed.items()}

    def fingerprint(self) -> dict[str, str]:
        chosen = {"family": self.options.family, "pattern": self.options.pattern}
        return {
            "tokenizer_sha256": sha256(self.files.main),
            "library": f"tiktoken {version('tiktoken')}",
            **{name: value for name, value in chosen.items() if value},
        }

    def effective_mode(self, mode: Mode) -> Mode:
        """Without a family, we do not know whether the model adds a BOS token, and may not know its special tokens."""
        adds = mode.add_special and bool(self.options.family)
        return Mode(mode.task, adds, mode.parse_special and bool(self._specials))

    def encode(self, mode: Mode, texts: Sequence[str]) -> list[list[int]]:
        opening = list(self._opening.values()) if mode.add_special else []
        if self._family.applies_nfc:
            texts = [unicodedata.normalize("NFC", text) for text in texts]
        try:
            return [opening + self._encode_one(text, mode.parse_special) for text in texts]
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an Exception. A bad pattern can cause one.
            raise EdgeproofError(f"tiktoken itself fails on an input: {error}") from None

    def _encode_one(self, text: str, parse_special: bool) -> list[int]:
        # Passing the special tokens to tiktoken costs more than encoding a short text.
        if parse_special and any(start in text for start in self._special_starts):
            return self._encoding.encode(text, allowed_special="all")
        return self._encoding.encode_ordinary(text)

    @cached_property
    def _special_starts(self) -> set[str]:
        return {token[:2] for token in self._specials}

    def decode(self, ids: Sequence[Sequence[int]]) -> list[str]:
        return [self._encoding.decode(each) for each in ids]

    def vocabulary(self) -> dict[int, str]:
        plain = {rank: bytes_to_characters(token) for token, rank in self._ranks.items()}
        return plain | {id: token for token, id in self._specials.items()}

    @property
    def added_tokens(self) -> list[str]:
        return list(self._specials)

    @property
    def named_tokens(self) -> dict[str, str]:
        named = {"bos_token": self._family.opening, "eos_token": self._family.closing}
        return {name: token for name, token in named.items() if token}

    @cached_property
    def stages(self) -> Stages | None:
        spec = equivalent.of_ranks(
            self._ranks,
            self._family.pattern,
            self._specials,
            normalizer={"type": "NFC"} if self._family.applies_nfc else None,
            post_processor=equivalent.framing(self._opening, {}),
        )
        return equivalent.verified(self, spec)
