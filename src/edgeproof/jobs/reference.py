"""Writing a reference TSV."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import model_validator

from edgeproof.config.schema import UNKEYED
from edgeproof.errors import explaining_os_errors
from edgeproof.jobs.spec import Location, PathText
from edgeproof.jobs.tokenizer_spec import REFERENCE_LIBRARIES, CorpusFields
from edgeproof.system.files import protect_inputs

if TYPE_CHECKING:
    from edgeproof.conformance.reference import Reference


class ReferenceSpec(CorpusFields):
    name, version, libraries = "reference", 2, REFERENCE_LIBRARIES

    output: Annotated[PathText, UNKEYED]
    max_len: tuple[int, ...] = ()
    add_special: bool = True
    parse_special: bool = True

    @model_validator(mode="after")
    def _suits_the_task(self) -> Self:
        if self.task and not (self.add_special and self.parse_special):
            raise ValueError(
                "Only plain texts have a choice about special tokens. Pairs always add and parse them."
            )
        self.require_task_for(self.task, "max_len")
        return self

    def run(self) -> int:
        from edgeproof.conformance.corpus import Corpus
        from edgeproof.conformance.export import write_reference
        from edgeproof.conformance.protocol import Mode
        from edgeproof.conformance.tasks import TASKS

        reference = self.open_reference()
        protect_inputs(Path(self.output), self.corpus, reference.files.pinned, self.chat_template)
        if self.task:
            mode = TASKS[self.task].modes(())[0]
        else:
            mode = Mode(add_special=self.add_special, parse_special=self.parse_special)
        corpus = Corpus(self.corpus_path, self.column, self.max_len, self.tools, self.variables, self.seed)
        return write_reference(reference, Path(self.output), corpus, mode)


@explaining_os_errors()
def reference(
    tokenizer: "Location | Reference",
    output: Location,
    *,
    corpus: Location | None = None,
    column: str = "text",
    pairs: bool = False,
    chat: bool = False,
    decode: bool = False,
    stream: bool = False,
    max_len: Sequence[int] = (),
    add_special: bool = True,
    parse_special: bool = True,
    family: str | None = None,
    pattern: str | None = None,
    truncation: str | None = None,
    chat_template: Location | None = None,
    tools: bool = False,
    variables: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> int:
    """Write the right answers for a corpus as a TSV, and return the number of cases.

    Args:
        tokenizer: The reference: its file, its folder, a hub id, `command:CMD`, or a `Reference`.
        output: The TSV to write.
        corpus: Your own inputs, as .txt, .jsonl or .csv. The default is the built-in corpus.
        column: The CSV column or JSON key that holds the text.
        pairs: The inputs are pairs of a query and a document.
        chat: The inputs are conversations.
        decode: The inputs are ids, and the answers are texts.
        stream: The inputs are ids that are decoded piece by piece.
        max_len: The lengths that pairs are padded or cut to. The default is several around each pair's own.
        add_special: Add BOS, EOS and the like.
        parse_special: Treat a special token's spelling in the text as that token.
        family: For a tiktoken rank file: llama3, qwen2, cl100k_base or another known family.
        pattern: For a tiktoken rank file of no known family: the regex that splits text.
        truncation: For pairs: longest_first (the default), only_first or only_second.
        chat_template: A Jinja file to use in place of the reference's own template.
        tools: For chat, also generate tools and tool calls.
        variables: Variables for the chat template.
        seed: The seed for generated inputs.
    """
    return ReferenceSpec.from_options(locals()).run()
