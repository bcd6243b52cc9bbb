"""A configuration as the settings of our engine, llama-server, llama-cli and llama-cpp-python."""

from collections.abc import Mapping

from edgeproof.config.axes import Configuration
from edgeproof.results.advice import Flags
from edgeproof.results.bench import BuildInfo, RecommendResult
from edgeproof.system.privacy import HIDDEN

ALL_LAYERS = 999
DEFAULT_BATCH = 2048  # llama.cpp cuts a larger micro-batch down to the batch size.
NO_SPLIT = (
    "llama-server, llama-cli and llama-cpp-python cannot express a split: each holds one context for both phases. "
    "Use our engine, or search again with only the modes cpu and accel."
)
# From ggml.h. These numbers never change, since model files contain them.
GGML_TYPES = {
    "f32": 0,
    "f16": 1,
    "q4_0": 2,
    "q4_1": 3,
    "q5_0": 6,
    "q5_1": 7,
    "q8_0": 8,
    "iq4_nl": 20,
    "bf16": 30,
}


def _layers(chosen: Configuration) -> int:
    if chosen.mode == "cpu":
        return 0
    return ALL_LAYERS if chosen.device_layers < 0 else chosen.device_layers


def _arguments(chosen: Configuration, model: str, context: int, cpus: list[int]) -> list[str]:
    types = chosen.kv.split("/")
    values: dict[str, object] = {
        "-m": model,
        "-c": context,
        "-t": chosen.threads,
        "-tb": chosen.prefill_threads,
    }
    if chosen.ubatch > DEFAULT_BATCH:
        values["-b"] = chosen.ubatch
    values |= {
        "-ub": chosen.ubatch,
        "-fa": "on" if chosen.flash_attn else "off",
        "-ctk": types[0],
        "-ctv": types[-1],
    }
    values |= {
        "-dev": "none" if chosen.mode == "cpu" else chosen.device.replace("+", ","),
        "-ngl": _layers(chosen),
    }
    if cpus:
        values |= dict.fromkeys(("-C", "-Cb"), hex(sum(1 << cpu for cpu in cpus)))
    return [str(word) for pair in values.items() for word in pair]


def _keywords(chosen: Configuration, model: str, context: int) -> dict[str, bool | int | str]:
    types = chosen.kv.split("/")
    return {
        "model_path": model,
        "n_ctx": context,
        "n_threads": chosen.threads,
        "n_threads_batch": chosen.prefill_threads or chosen.threads,
        "n_batch": max(chosen.ubatch, 512),
        "n_ubatch": chosen.ubatch,
        "flash_attn": chosen.flash_attn,
        "type_k": GGML_TYPES[types[0]],
        "type_v": GGML_TYPES[types[-1]],
        "n_gpu_layers": _layers(chosen),
        "op_offload": chosen.mode != "cpu",
        "swa_full": False,
    }


def flags_for(
    chosen: Configuration, model: str, context: int, build: BuildInfo, environment: Mapping[str, str]
) -> Flags:
    chosen, cpus = chosen.resolved(), build.pinned_cpus(chosen.cpus)
    arguments = _arguments(chosen, model, context, cpus)
    programs = {
        "llama-server": [*arguments, "-np", "1"],
        "llama-cli": arguments,
        "llama-cpp-python": _keywords(chosen, model, context),
    }
    notes = []
    if cpus:
        notes.append(
            f"llama-cpp-python cannot pin its threads. Start it with `taskset -c {','.join(map(str, cpus))}`."
        )
    if chosen.mode == "accel":
        notes.append(
            f"llama-cpp-python cannot name a device, and takes all that it finds. This was timed on {chosen.device}."
        )
    if chosen.mode == "split":
        return Flags.model_validate(
            dict.fromkeys(programs) | {"environment": environment, "notes": [NO_SPLIT]}
        )
    return Flags.model_validate(programs | {"environment": environment, "notes": notes})


def _engine_options(advice: RecommendResult) -> dict[str, str]:
    assert advice.winner
    chosen = advice.winner.configuration
    model = advice.models[chosen.weights]
    options = {"model": model.file, "model_bytes": str(model.bytes), "n_ctx": str(advice.workload.context)}
    options |= {f"env.{name}": value for name, value in advice.environment.items()}
    return options | chosen.engine_options()


def engine_file(advice: RecommendResult, model_folder: str | None) -> str:
    """The winner's .conf file. Without `model_folder`, the engine looks for the model beside that file."""
    options = _engine_options(advice)
    if model_folder:
        options["model_folder"] = model_folder
    # A variable whose value a report hides is left for the reader to fill in.
    return "".join(
        f"# {key}=\n" if key.startswith("env.") and HIDDEN in value else f"{key}={value}\n"
        for key, value in options.items()
    )


def winner_flags(advice: RecommendResult) -> Flags:
    assert advice.winner
    chosen = advice.winner.configuration
    model, options = advice.models[chosen.weights], _engine_options(advice)
    environment = {
        key.removeprefix("env."): value for key, value in options.items() if key.startswith("env.")
    }
    return flags_for(
        chosen, model.path or model.file, advice.workload.context, advice.builds[chosen.build], environment
    )
