"""Predicting which of a model's operations and buffers an HTP would take, without a phone.

The runner loads llama.cpp's real Hexagon backend over a stand-in driver that computes nothing (native/hexagon).
The backend places operations as it would on a phone, but no speed can be measured.
"""

import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Final

from edgeproof.bench.deployment import model_info
from edgeproof.bench.plan import Cell, trained_context, why_invalid
from edgeproof.bench.runner import Runner, RunnerFailed
from edgeproof.bench.targets.local import LocalTarget
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import INSTALLED, Preflight, TargetSettings
from edgeproof.config.work import Work
from edgeproof.errors import EdgeproofError
from edgeproof.llama import installed
from edgeproof.llama.gguf_header import read_runnable
from edgeproof.llama.native import Build, stand_in_environment
from edgeproof.results.evidence import Graph, Graphs
from edgeproof.results.preflight import PREDICTION, Fallback, PredictedCell, PredictedPhase, PreflightResult
from edgeproof.system.files import Json
from edgeproof.system.progress import say
from edgeproof.verdicts import placement

DEVICE = "HTP0"
PHASES: Final = ("prefill", "decode")
TIMEOUT_SECONDS = 1800
_CANNOT_RUN = re.compile(
    r"pre-allocated tensor \((\S+).*\) in a buffer \((\w+)\) that cannot run the operation \((\w+)\)"
)
_ABORT_MESSAGE = re.compile(r"^\S+\.(?:c|cpp|h):\d+: (.+)", re.M)


def _cell_without_placement(configuration: Configuration, status: str, reason: str) -> PredictedCell:
    return PredictedCell.model_validate(
        {
            "weights": configuration.weights,
            "kv": configuration.kv,
            "device_layers": configuration.device_layers,
            "status": status,
            "reason": reason,
            "tokens_per_s": None,
            "placement": placement.judge(None),
            "fallbacks": [],
            "device_bytes": None,
        }
    )


def _from_failure(configuration: Configuration, failure: RunnerFailed) -> PredictedCell:
    """An abort in llama.cpp would happen on a phone too. Any other failure may be specific to this machine."""
    if refused := _CANNOT_RUN.search(failure.log):
        tensor, buffer, op = refused.groups()
        what = f"the {configuration.kv} KV cache" if tensor.startswith("cache_") else tensor
        return _cell_without_placement(
            configuration, "failed", f"it would abort: {what} lies on {buffer}, which cannot run {op} on it"
        )
    if aborted := _ABORT_MESSAGE.search(failure.log):
        return _cell_without_placement(configuration, "failed", f"it would abort: {aborted[1]}")
    return _cell_without_placement(configuration, "unknown", f"no prediction: {failure}")


def _graph(phase_reply: Json) -> Graph:
    return Graph(**{name: phase_reply[name] for name in Graph.model_fields})


def _from_reply(configuration: Configuration, reply: Json, prompt: int) -> PredictedCell:
    graphs = Graphs(prefill=_graph(reply["prefill"]), decode=_graph(reply["decode"]))
    prefill, decode = (
        PredictedPhase(
            matmuls_share=placement.judge_graphs(graphs, "accel", phase).matmuls_share,
            handovers=reply[phase]["handovers"],
        )
        for phase in PHASES
    )
    device_bytes = reply["buffer_bytes"].get(DEVICE, 0)
    return PredictedCell(
        weights=configuration.weights,
        kv=configuration.kv,
        device_layers=configuration.device_layers,
        status="ok",
        reason=None,
        tokens_per_s=None,
        placement=placement.judge_graphs(graphs, "accel", "request"),
        fallbacks=[Fallback(phase=phase, **each) for phase in PHASES for each in reply[phase]["fallbacks"]],
        device_bytes=device_bytes,
        cpu_bytes=sum(reply["buffer_bytes"].values()) - device_bytes,
        handoff_bytes=reply["fixed_state_bytes"] + prompt * reply["state_bytes_per_token"],
        prefill=prefill,
        decode=decode,
    )


def _predict(model: Path, metadata: Json, configuration: Configuration, settings: Preflight) -> PredictedCell:
    if invalid := why_invalid(Cell(configuration, Work("decode", 0, 0, 1)), metadata):
        return _cell_without_placement(configuration, "failed", invalid)
    target = LocalTarget(TargetSettings())
    variables = [f"{name}={value}" for name, value in stand_in_environment(settings.arch).items()]
    options = configuration.engine_options() | {"model": model.absolute(), "n_ctx": settings.context}
    assignments = [f"{key}={value}" for key, value in options.items()]
    command = ["env", *variables, *target.install(Build()), "serve", "observe=true", *assignments]
    try:
        with Runner(target, command, TIMEOUT_SECONDS) as runner:
            return _from_reply(configuration, runner.ask("preflight"), settings.prompt)
    except RunnerFailed as failure:
        return _from_failure(configuration, failure)


def _within_trained_context(settings: Preflight, trained: int) -> Preflight:
    """A default is cut to fit. What the user asked for is refused."""
    lengths = {"context": settings.context, "prompt": settings.prompt}
    for name, tokens in lengths.items():
        if tokens > trained and tokens != Preflight.model_fields[name].default:
            raise EdgeproofError(
                f"The {name} is {tokens:,} tokens, and the model was trained on {trained:,}."
            )
    return settings.model_copy(update={name: min(tokens, trained) for name, tokens in lengths.items()})


def run_preflight(models: Mapping[str, Path], settings: Preflight) -> PreflightResult:
    """Predict each combination of weight type, KV type and device layers. `models` maps weight types to GGUFs."""
    metadata = {weights: read_runnable(path) for weights, path in models.items()}
    settings = _within_trained_context(settings, min(map(trained_context, metadata.values())))
    described = {weights: model_info(path, metadata[weights]) for weights, path in models.items()}
    cells = []
    for weights, kv, layers in product(models, settings.kv, settings.device_layers):
        configuration = Configuration(
            weights, INSTALLED, "accel", DEVICE, layers, kv, settings.flash_attn, ubatch=settings.ubatch
        )
        say(f"Predicting {weights} weights with {kv} KV on Hexagon {settings.arch}")
        cells.append(_predict(models[weights], metadata[weights], configuration, settings))
    return PreflightResult(
        prediction=PREDICTION,
        llama_cpp=installed.build_id(),
        models=described,
        cells=cells,
        **settings.model_dump(include={"arch", "context", "prompt", "ubatch", "flash_attn"}),
    )
