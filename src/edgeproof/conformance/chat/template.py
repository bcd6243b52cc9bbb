"""A model's chat template, rendered by transformers in its sandbox. No code of the model's is run."""

import hashlib
import os
from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from edgeproof.conformance.chat.conversation import Conversation, turn
from edgeproof.conformance.protocol import CHAT_DATE
from edgeproof.errors import EdgeproofError
from edgeproof.models.locate import ModelFiles
from edgeproof.models.tokenizer_metadata import chat_templates, named_tokens, read_settings
from edgeproof.system.files import Json, read_text

# transformers has no option for the date, and caches compiled templates by their source. This prefix renders as
# nothing, but gives us our own cache entry. We can then fix its date without affecting other users of the template.
_OWN_COPY = "{# with a fixed date #}\n"
_KEPT_PROMPTS = 4096
_PLACEHOLDER = "\ue000system\ue000"


@cache
def renderer() -> Any:
    """The part of transformers that `apply_chat_template` renders with."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # Otherwise it warns that PyTorch is missing.
    from transformers.utils import chat_template_utils

    return chat_template_utils


class ChatTemplate:
    def __init__(self, sources: Mapping[str, str], tokens: Mapping[str, str]) -> None:
        self._sources, self.tokens = sources, tokens
        self.render = lru_cache(_KEPT_PROMPTS)(self._render)
        self.last_refusal = ""

    @classmethod
    def of(cls, files: ModelFiles, path: str | None, tokens: Mapping[str, str]) -> "ChatTemplate":
        sources = {"default": read_text(Path(path).expanduser(), 4)} if path else chat_templates(files)
        if "default" not in sources:
            raise EdgeproofError(
                f"{files.pinned} has no chat template. Name the model's folder or hub id, or give --chat-template."
            )
        return cls(sources, {**tokens, **named_tokens(read_settings(files))})

    @property
    def identity(self) -> dict[str, str]:
        digest = hashlib.sha256("".join(self._sources.values()).encode()).hexdigest()
        return {
            "chat_template_sha256": digest,
            "transformers": version("transformers"),
            "date": f"{CHAT_DATE:%F}",
        }

    def source_for(self, fields: Json) -> str:
        """Some models keep a second template for tools."""
        uses_tools = fields.get("tools") is not None and "tool_use" in self._sources
        return self._sources["tool_use" if uses_tools else "default"]

    def variables_for(self, fields: Json) -> Json:
        """The variables that `apply_chat_template` gives the template. It drops a message's null fields."""
        messages = [
            {key: value for key, value in each.items() if value is not None} for each in fields["messages"]
        ]
        return {**self.tokens, **fields, "messages": messages}

    def _render(self, conversation: Conversation) -> str | None:
        """None if the template refuses it."""
        fields = conversation.fields()
        variables, transformers = self.variables_for(fields), renderer()
        source = _OWN_COPY + self.source_for(fields)
        try:
            transformers._compile_jinja_template(source).globals["strftime_now"] = CHAT_DATE.strftime
            prompts, _ = transformers.render_jinja_template(
                [variables.pop("messages")], chat_template=source, **variables
            )
        except jinja2.TemplateSyntaxError as error:
            raise EdgeproofError(
                f"The chat template is not valid Jinja, at line {error.lineno - 1}: {error.message}."
            ) from None
        except Exception as error:  # A template refuses with raise_exception, or by failing in any other way.
            self.last_refusal = f"{type(error).__name__}: {error}"
            return None
        return str(prompts[0])

    @cached_property
    def default_system(self) -> str:
        """The system message that the template writes when the conversation has none. Empty if it writes none."""
        question = turn("user", "a")
        given = self.render(Conversation.of([turn("system", _PLACEHOLDER), question])) or ""
        bare = self.render(Conversation.of([question])) or ""
        before, found, after = given.partition(_PLACEHOLDER)
        fits = found and bare.startswith(before) and bare[len(before) :].endswith(after)
        return bare[len(before) : len(bare) - len(after)] if fits else ""
