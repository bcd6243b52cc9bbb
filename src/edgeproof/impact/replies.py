"""What a candidate's prompts do to a decoder's greedy replies."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from edgeproof.bench.plan import trained_context
from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.protocol import CHAT, Mode, column_ids
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.tasks import TASKS
from edgeproof.engine import Engine, Likelihood
from edgeproof.errors import EdgeproofError
from edgeproof.impact.encodings import encode, without_refused
from edgeproof.impact.prompts import context_for, read_prompts
from edgeproof.impact.statistics import mean_of, share_of
from edgeproof.llama.gguf_header import read_runnable
from edgeproof.models.locate import find_gguf
from edgeproof.results.conformance import ReferenceIdentity
from edgeproof.results.impact import CauseHarm, ChangedReply, Harm, ImpactResult
from edgeproof.system.files import Json, sha256
from edgeproof.system.progress import bar

SHOWN_REPLIES = 2


def _require_same_vocabulary(model: Path, metadata: Json, reference: Reference) -> None:
    """A model with another vocabulary would run and give nonsense. A few tokens may differ, as converters respell some."""
    tokens = metadata.get("tokenizer.ggml.tokens", [])
    same = sum(reference.spellings.get(id) == token for id, token in enumerate(tokens))
    if same < 0.9 * len(reference.spellings):
        raise EdgeproofError(f"{model.name} has another vocabulary than {reference.files.pinned}.")


class Replier:
    """Runs the decoder. `prompts` are the reference's. Identical prompts are run only once."""

    def __init__(self, engine: Engine, prompts: Sequence[bytes], max_tokens: int) -> None:
        self._engine, self._right, self._max_tokens = engine, prompts, max_tokens
        self.reply, self._score = cache(self._generate), cache(self._likelihood)

    def _generate(self, prompt: bytes) -> tuple[str, Likelihood]:
        return self._engine.greedy_reply(column_ids(prompt), self._max_tokens)

    def _likelihood(self, right: bytes, given: bytes) -> Likelihood:
        """How likely the reply to the `right` prompt is after the `given` one."""
        own = self.reply(right)[1]
        return own if given == right else self._engine.likelihood(column_ids(given), own.tokens)

    @property
    def runs(self) -> int:
        return self._score.cache_info().currsize

    def changed(self, prompts: Sequence[bytes]) -> list[int]:
        """The indices of the prompts whose greedy reply changes: some token of the right reply is no longer the likeliest."""
        both = enumerate(zip(self._right, prompts, strict=True))
        return [index for index, (right, given) in both if not self._score(right, given).is_greedy]

    def harm(self, prompts: Sequence[bytes], name: str) -> Harm:
        losses = []
        for right, given in bar(
            f"Replying with {name}", iterable=list(zip(self._right, prompts, strict=True))
        ):
            own, other = self._score(right, right), self._score(right, given)
            losses.append((own.log_probability - other.log_probability) / len(own.tokens))
        changed = len(self.changed(prompts))
        return Harm(
            differing=sum(right != given for right, given in zip(self._right, prompts, strict=True)),
            changed_share=share_of(changed, len(prompts)),
            replies_changed=changed,
            likelihood_loss=mean_of(losses),
        )


def decoder_impact(
    candidate: Candidate,
    reference: Reference,
    model: str,
    prompts_file: Path | None,
    max_tokens: int,
    chat: bool,
) -> ImpactResult:
    path = find_gguf(model)
    mode = CHAT if chat else reference.effective_mode(Mode())
    asked, metadata = list(read_prompts(prompts_file, chat)), read_runnable(path)
    _require_same_vocabulary(path, metadata, reference)
    refusals = reference.refusals(mode, [prompt.case for prompt in asked])
    prompts, left_out = without_refused(asked, [prompt.line for prompt in asked], refusals)
    cases = [prompt.case for prompt in prompts]
    needed = partial(context_for, prompts, max_tokens=max_tokens, trained_context=trained_context(metadata))
    context = needed(
        reference.answers(mode, cases), "the reference"
    )  # Before a candidate is asked, which is slower.
    found = encode(candidate, reference, mode, cases)
    context = max(context, needed(found.candidate, "the candidate"))
    for fault in found.faults:
        context = max(context, needed(fault.answers, f"the fault {fault.id}"))
    with Engine(path, context, mode="cpu") as engine:
        replier = Replier(engine, found.reference, max_tokens)
        harm = replier.harm(found.candidate, "the candidate")
        causes = [
            CauseHarm(id=id, cause=cause, **replier.harm(answers, id).fields())
            for id, cause, answers in found.faults
        ]
        examples = [
            ChangedReply(
                prompt=TASKS[mode.task].show(mode, cases[index]),
                reference=replier.reply(found.reference[index])[0],
                candidate=replier.reply(found.candidate[index])[0],
            )
            for index in replier.changed(found.candidate)[:SHOWN_REPLIES]
        ]
    return ImpactResult(
        **harm.fields(),
        candidate_name=candidate.name,
        model=model,
        model_sha256=sha256(path),
        reference_tokenizer=ReferenceIdentity(**reference.identity, **TASKS[mode.task].identity(reference)),
        queries_file=str(prompts_file) if prompts_file else None,
        queries=len(cases),
        left_out=left_out,
        encodings=len(cases),
        scored=replier.runs,
        unexplained=found.unexplained,
        length=max_tokens,
        examples=examples,
        causes=sorted(causes, key=lambda cause: cause.rank, reverse=True),
        extents=found.extents,
    )
