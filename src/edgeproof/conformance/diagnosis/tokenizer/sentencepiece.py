"""A second opinion, from the SentencePiece model that a tokenizer.json was converted from."""

from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor

from edgeproof.conformance.reference import Reference
from edgeproof.conformance.reference_tokenizer import Stages
from edgeproof.models.file_kinds import RANKS, SENTENCEPIECE, kind_of
from edgeproof.system.progress import tell


class SentencePiece:
    def __init__(self, stages: Stages, model: bytes) -> None:
        self._tokenizer = stages.tokenizer
        self._processor = SentencePieceProcessor(model_proto=model)
        self._normalizer = SentencePieceNormalizer(model_proto=model)

    @classmethod
    def beside(cls, reference: Reference, stages: Stages) -> "SentencePiece | None":
        is_own = reference.files.kind == SENTENCEPIECE
        path = reference.files.main if is_own else reference.files.sentencepiece()
        if stages.spec["model"]["type"] == "WordPiece" or not path or kind_of(path) == RANKS:
            return None
        try:
            return cls(stages, path.read_bytes())
        except (RuntimeError, OSError, ValueError):
            tell(f"{path.name} is not a SentencePiece model, so there is no second opinion.")
            return None

    def normalize(self, text: str) -> str:
        return str(self._normalizer.normalize(text))

    def encode(self, text: str) -> list[int | None]:
        """The ids in the reference's numbering, which can be offset from SentencePiece's own."""
        return [
            self._tokenizer.token_to_id(self._processor.id_to_piece(i)) for i in self._processor.encode(text)
        ]
