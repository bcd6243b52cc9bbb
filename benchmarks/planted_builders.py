"""Prompt builders for three families of template, written by hand, each correct or with one planted fault.

They run no Jinja, and share no code with edgeproof's experiments.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from common import SMOLLM2
from makers_files import mistral_file, rank_file

from edgeproof import Reference
from edgeproof.conformance.protocol import Mode
from edgeproof.conformance.reference import ReferenceOptions
from edgeproof.llama.source import source_tree

Messages = list[dict]
Pieces = list[str]
SMOL_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


@cache
def reference(family: str) -> Reference:
    templates = source_tree() / "models/templates"
    if family == "chatml":
        return Reference(SMOLLM2)
    if family == "llama3":
        template = templates / "meta-llama-Llama-3.1-8B-Instruct.jinja"
        return Reference(rank_file("llama3"), ReferenceOptions("llama3", chat_template=str(template)))
    template = templates / "mistralai-Mistral-Nemo-Instruct-2407.jinja"
    return Reference(mistral_file("tekken_240718.json"), ReferenceOptions(chat_template=str(template)))


def chatml(messages: Messages, prompted: bool, system: str | None = SMOL_SYSTEM) -> Pieces:
    if system is not None and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": system}, *messages]
    turns = [
        piece for m in messages for piece in (f"<|im_start|>{m['role']}\n", m["content"], "<|im_end|>\n")
    ]
    return [*turns, "<|im_start|>assistant\n"] if prompted else turns


def llama3(messages: Messages, prompted: bool, trim: Callable[[str], str] = str.strip) -> Pieces:
    def header(role: str) -> str:
        return f"<|start_header_id|>{role}<|end_header_id|>\n\n"

    has_system = messages[0]["role"] == "system"
    dates = "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n"
    pieces = [
        "<|begin_of_text|>" + header("system") + dates,
        trim(messages[0]["content"]) if has_system else "",
        "<|eot_id|>",
    ]
    for message in messages[1:] if has_system else messages:
        pieces += [header(message["role"]), trim(message["content"]), "<|eot_id|>"]
    return [*pieces, header("assistant")] if prompted else pieces


def mistral(messages: Messages, _prompted: bool, system_at: int = -1) -> Pieces:
    has_system = messages[0]["role"] == "system"
    turns = messages[1:] if has_system else messages
    pieces = ["<s>"]
    for message in turns:
        if message["role"] == "user":
            gets_system = has_system and message is turns[system_at]
            system = messages[0]["content"] + "\n\n" if gets_system else ""
            pieces += ["[INST]" + system, message["content"], "[/INST]"]
        else:
            pieces += [message["content"], "</s>"]
    return pieces


@dataclass
class Builder:
    family: str
    write: Callable[[Messages, bool], Pieces]
    prepare: Callable[[Messages], Messages] = list
    join: Callable[[Pieces], Pieces] = lambda pieces: ["".join(pieces)]
    finish: Callable[[list[int]], list[int]] = list
    parses_controls: bool = True

    def apply_chat_template(self, messages: Messages, add_generation_prompt: bool) -> list[int]:
        texts, tokenizer = (
            self.join(self.write(self.prepare(messages), add_generation_prompt)),
            reference(self.family),
        )
        encoded = (
            tokenizer.encode_prompts(texts)
            if self.parses_controls
            else tokenizer.encode(Mode("encode", False, False), texts)
        )
        return self.finish([id for ids in encoded for id in ids])


class Fault(NamedTuple):
    causes: str  # The ids of the causes that describe it correctly, separated by spaces.
    changes: dict  # The fields of Builder that it replaces.


def contents(change: Callable[[str], str]) -> dict:
    return {"prepare": lambda messages: [m | {"content": change(m["content"])} for m in messages]}


def markup(write: Callable[[Messages, bool], Pieces], old: str, new: str) -> dict:
    """Replace `old` with `new` in the markup, but not in the messages."""

    def changed(messages: Messages, prompted: bool) -> Pieces:
        hidden = [m | {"content": m["content"].replace(old, "\U000f0001")} for m in messages]
        return [piece.replace(old, new).replace("\U000f0001", old) for piece in write(hidden, prompted)]

    return {"write": changed}


def with_think_block(messages: Messages, prompted: bool) -> Pieces:
    pieces = chatml(messages, prompted)
    return [*pieces, "<think>\n\n</think>\n\n"] if prompted else pieces


WRITERS = {"chatml": chatml, "llama3": llama3, "mistral": mistral}
FAULTS: dict[str, dict[str, Fault]] = {
    "chatml": {
        "no default system": Fault("chat-default-system-missing", {"write": lambda m, p: chatml(m, p, None)}),
        "own default system": Fault(
            "chat-default-system-differs", {"write": lambda m, p: chatml(m, p, "Be nice.")}
        ),
        "no line end after a turn": Fault("chat-white-space", markup(chatml, "<|im_end|>\n", "<|im_end|>")),
        "always prompts": Fault("chat-generation-prompt-always", {"write": lambda m, _: chatml(m, True)}),
        "empty think block": Fault("chat-think-block-added", {"write": with_think_block}),
        "trims": Fault("chat-content-trimmed", contents(str.strip)),
        "pieces apart": Fault("chat-pieces-apart", {"join": list}),
        "skips empty turns": Fault(
            "chat-empty-message-dropped",
            {"prepare": lambda messages: [m for m in messages if m["content"]] or messages},
        ),
        "keeps 20 turns": Fault("chat-history-cut", {"prepare": lambda messages: messages[-20:]}),
        "controls as text": Fault("chat-control-as-text", {"parses_controls": False}),
        "fills placeholders twice": Fault("", contents(lambda text: text.replace("{role}", "user"))),
    },
    "llama3": {
        "BOS twice": Fault("chat-bos-doubled", {"finish": lambda ids: ids[:1] + ids}),
        "no dates": Fault(
            "chat-block-missing",
            markup(llama3, "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n", ""),
        ),
        "does not trim": Fault("chat-content-not-trimmed", {"write": lambda m, p: llama3(m, p, str)}),
        "trims ASCII": Fault(
            "chat-trim-ascii-only",
            {"write": lambda m, p: llama3(m, p, lambda text: text.strip(" \t\n\r\v\f"))},
        ),
        "one line end after a header": Fault("chat-white-space", markup(llama3, "|>\n\n", "|>\n")),
        "ends turns with eom": Fault("chat-markup", markup(llama3, "<|eot_id|>", "<|eom_id|>")),
        "cut at 2048": Fault("chat-ids-cut", {"finish": lambda ids: ids[:2048]}),
        "NFC": Fault("chat-content-normalized", contents(lambda text: unicodedata.normalize("NFC", text))),
    },
    "mistral": {
        "no BOS": Fault("chat-bos-missing", {"finish": lambda ids: ids[1:]}),
        "EOS at the end": Fault("chat-eos-added", {"finish": lambda ids: [*ids, 2]}),
        "space after INST": Fault("chat-white-space", markup(mistral, "[INST]", "[INST] ")),
        "no EOS after a reply": Fault("chat-block-missing", markup(mistral, "</s>", "")),
        "system in the first turn": Fault("chat-system-merged", {"write": lambda m, p: mistral(m, p, 0)}),
        "CRLF converted": Fault(
            "chat-line-ends-converted", contents(lambda text: text.replace("\r\n", "\n"))
        ),
        "strips thoughts": Fault(
            "chat-thoughts-removed",
            contents(lambda text: re.sub(r"<think>.*?</think>", "", text, flags=re.S)),
        ),
    },
}


def __getattr__(name: str) -> Builder:
    """`python:planted_builders:llama3_3` has that family's fault number 3, and `llama3_correct` has none."""
    family, _, number = name.partition("_")
    if family not in FAULTS:
        raise AttributeError(name)
    reference(family)
    changes = list(FAULTS[family].values())[int(number)].changes if number.isdigit() else {}
    return replace(Builder(family, WRITERS[family]), **changes)
