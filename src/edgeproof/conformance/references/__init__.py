"""The formats in which a reference tokenizer can come. Each is one file."""

from edgeproof.conformance.reference import Reference
from edgeproof.conformance.references.hugging_face import HuggingFaceReference
from edgeproof.models.locate import ModelFiles

FORMATS: list[type[Reference]] = [HuggingFaceReference]  # The first that recognises the files reads them.


def format_of(files: ModelFiles) -> type[Reference]:
    return next(each for each in FORMATS if each.recognises(files))
