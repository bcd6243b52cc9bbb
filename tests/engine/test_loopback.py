"""`rpc-loopback` opens no port, so no other user of the machine can reach it."""

import shutil

import psutil
import pytest
from support import descendants, run

from edgeproof import Engine
from edgeproof.bench.runner import Runner
from edgeproof.bench.targets.local import LocalTarget
from edgeproof.config.schema import TargetSettings
from edgeproof.llama import installed
from edgeproof.llama.native import RUNNER, Build
from edgeproof.llama.source import source_tree


def assert_only_its_parent_reaches_the_server():
    (server,) = descendants(psutil.Process(), "rpc-server")
    assert not server.net_connections("inet")
    pairs = server.net_connections("unix")
    assert pairs and not any(each.laddr for each in pairs), "a socket with no name cannot be connected to"


def test_the_engines_device_has_no_port(tiny):
    with Engine(tiny, 64, mode="cpu") as engine:
        expected = engine.generate_raw("the", 4)
    for _ in range(2):  # The second has the descriptors that the first had.
        with Engine(tiny, 64, mode="accel", device="rpc-loopback") as engine:
            assert engine.generate_raw("the", 4) == expected
            assert_only_its_parent_reaches_the_server()


@pytest.mark.slow
def test_a_llama_cpp_with_its_own_rpc_backend_has_no_port_either(tiny, tmp_path):
    """The backend is compiled as it is, and the runner is moved away from our module."""
    ggml, backend = source_tree() / "ggml", tmp_path / "libggml-rpc.so"
    sources = [ggml / "src/ggml-rpc" / name for name in ("ggml-rpc.cpp", "log.cpp", "transport.cpp")]
    flags = ["-std=c++17", "-shared", "-fPIC", "-DGGML_BACKEND_DL", f"-I{ggml}/include", f"-I{ggml}/src"]
    run(["c++", *flags, *sources, f"-L{installed.library_dir()}", "-lggml-base", "-o", backend])
    runner = shutil.copy(Build().make() / RUNNER, tmp_path)
    options = [f"model={tiny}", "mode=accel", "device=rpc-loopback", f"env.GGML_BACKEND_PATH={backend}"]
    with Runner(LocalTarget(TargetSettings()), [runner, "serve", *options], 120) as running:
        running.ask("decode 2")
        assert_only_its_parent_reaches_the_server()
