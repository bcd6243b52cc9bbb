"""What this machine can run, and what it lacks."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edgeproof.bench.runner import Runner, RunnerFailed
from edgeproof.bench.targets import adb, open_target
from edgeproof.bench.targets.local import LocalTarget, this_machine
from edgeproof.config.load import PARAMS, load_params
from edgeproof.config.schema import Params, TargetSettings
from edgeproof.errors import EdgeproofError
from edgeproof.llama import installed
from edgeproof.llama.native import NDK, Build
from edgeproof.system.files import cache_dir

_TOOLS = {
    "c++": "bench and generate need a C++17 compiler",
    "make": "bench and generate need it",
    "git": "DVC needs it for history and experiments",
    "adb": "phones need Android's platform tools",
    "javac": "only the JNI library needs a JDK",
}


class Diagnosis(NamedTuple):
    ok: bool
    subject: str
    detail: str


def _local_devices() -> Iterator[Diagnosis]:
    target = LocalTarget(TargetSettings())
    with Runner(target, [*target.install(Build()), "info"], 120) as runner:
        devices = runner.greeting["devices"]
    yield from (Diagnosis(True, f"device {name}", description) for name, description in devices.items())
    if not any(name.startswith("HTP") for name in devices):
        yield Diagnosis(
            False, "device HTP0", "no Hexagon NPU here, so its cells are unavailable; see docs/phones.md"
        )


def _phone(serial: str) -> Iterator[Diagnosis]:
    phone = adb.AdbTarget(TargetSettings(kind="adb", serial=serial))
    now = phone.conditions()
    details = [phone.machine().name, phone.machine().system]
    if now.battery_percent is not None:
        details.append(f"battery {now.battery_percent}%")
    if now.temperature_c is not None:
        details.append(f"{now.temperature_c:.0f} °C")
    yield Diagnosis(True, f"phone {serial}", ", ".join(details))


def _phones() -> Iterator[Diagnosis]:
    serials = adb.attached() if shutil.which("adb") else {}
    for serial in serials:
        yield from _attempt(f"phone {serial}", lambda: _phone(serial))  # noqa: B023  (called at once)
    if not serials:
        yield Diagnosis(False, "phones", "none is attached")


def _study() -> Iterator[Diagnosis]:
    params = load_params()
    yield Diagnosis(
        True,
        str(PARAMS),
        f"{len(params.models)} models, {len(params.checks)} checks, {len(params.benchmarks)} benchmarks",
    )
    for name, build in params.builds.items():
        libraries = [path.name for path in Build.of(build).libraries()]
        hexagon = "libggml-hexagon.so" in libraries and any(
            library.startswith("libggml-htp-") for library in libraries
        )
        yield Diagnosis(True, f"build {name}", f"{'with' if hexagon else 'without'} the Hexagon backend")
        if build.toolchain not in (None, NDK) and not Path(build.toolchain or "").expanduser().is_file():
            yield Diagnosis(False, f"build {name}", f"there is no toolchain file {build.toolchain}")
    for name, target in params.targets.items():
        if target != TargetSettings():  # This machine's own devices are listed above.
            yield from _attempt(f"HTP of {name}", partial(_sessions, name, params))


def _sessions(name: str, params: Params) -> Iterator[Diagnosis]:
    """HTP0 is listed even where it cannot work, so a session is opened on it."""
    settings = params.targets[name]
    build = Build.of(params.builds.get(settings.build))
    target = open_target(settings)
    variables = [f"env.{key}={value}" for key, value in settings.environment.items()]
    with target.exclusive(), Runner(target, [*target.install(build), "open", *variables], 120) as runner:
        yield Diagnosis(True, f"HTP of {name}", f"a session opens on {runner.greeting['opened']}")


def _attempt(subject: str, examine: Callable[[], Iterator[Diagnosis]]) -> Iterator[Diagnosis]:
    try:
        yield from examine()
    except (EdgeproofError, RunnerFailed, OSError) as error:
        yield Diagnosis(False, subject, str(error))


def examine() -> Iterator[Diagnosis]:
    yield Diagnosis(True, "machine", this_machine().name)
    yield Diagnosis(True, "llama.cpp", installed.build_id())
    yield Diagnosis(
        True, "cache", f"{cache_dir()}, {shutil.disk_usage(cache_dir()).free / 2**30:.0f} GiB free"
    )
    for tool, need in _TOOLS.items():
        yield Diagnosis(bool(found := shutil.which(tool)), tool, found or need)
    yield from _attempt("devices", _local_devices)
    yield from _attempt("phones", _phones)
    if PARAMS.exists():
        yield from _attempt(str(PARAMS), _study)
