"""A study on an emulated ARM phone: real adbd, toybox and mksh as its only tools, and qemu for our programs.

Its timings mean nothing, and go nowhere but the test's own folder.
"""

import subprocess
from pathlib import Path

import pytest
from phones import Lab
from support import EDGEPROOF, LENIENT, QUICK, QUICK_BUILD, load, run, tool, write_params

from edgeproof.llama.native import NATIVE, Build, cmake
from edgeproof.llama.source import SHA256, source_tree
from edgeproof.system.files import cache_dir

# With no binfmt_misc, which is the whole machine's, the phone's tools are taught to start ARM programs through qemu.
THROUGH_QEMU = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <unistd.h>
int execve(const char* file, char* const words[], char* const variables[]) {
    int (*real)(const char*, char* const*, char* const*) = dlsym(RTLD_NEXT, "execve");
    Elf64_Ehdr header = {0};
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, &header, sizeof header) > 0 && header.e_machine == EM_AARCH64) {
        char* all[256] = {QEMU, "-U", "LD_PRELOAD", "-L", "/usr/aarch64-linux-gnu"};
        for (int i = 0; words[i] && i < 250; ++i) all[5 + i] = words[i];
        return real(QEMU, all, variables);
    }
    return real(file, words, variables);
}
"""


@pytest.fixture
def arm_build():
    """A `builds` entry for the pinned llama.cpp, unoptimised so that it compiles quickly."""
    compiler = tool("aarch64-linux-gnu-g++")
    tool("qemu-aarch64")
    folder = cache_dir("tools", f"aarch64-{SHA256[:12]}")
    prefix, toolchain = folder / "prefix", folder / "aarch64.cmake"
    if not (folder / "done").exists():
        toolchain.write_text(
            "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_SYSTEM_PROCESSOR aarch64)\n"
            f"set(CMAKE_C_COMPILER {tool('aarch64-linux-gnu-gcc')})\nset(CMAKE_CXX_COMPILER {compiler})\n"
        )
        left_out = ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")
        settings = [f"-DLLAMA_BUILD_{part}=OFF" for part in left_out]
        settings += [
            "-DGGML_NATIVE=OFF",
            "-DGGML_OPENMP=OFF",
            "-DBUILD_SHARED_LIBS=ON",
            "-DCMAKE_BUILD_TYPE=None",
        ]
        cmake("-S", source_tree(), "-B", folder / "build", "--toolchain", toolchain, *settings)
        cmake("--build", folder / "build", "--parallel", 2)
        cmake("--install", folder / "build", "--prefix", prefix)
        (folder / "done").touch()
    return {"prefix": prefix, "toolchain": toolchain, "cmake_args": QUICK_BUILD}


@pytest.mark.slow
def test_the_runner_and_the_bindings_link_for_aarch64(arm_build, tmp_path):
    """Through a toolchain file, as for Android."""
    java = Path(tool("javac")).resolve().parents[1] / "include"
    settings = [
        f"-DLLAMA_PREFIX={arm_build['prefix']}",
        f"-DJAVA_INCLUDE_PATH={java}",
        f"-DJAVA_INCLUDE_PATH2={java / 'linux'}",
        f"-DJSON_INCLUDE_DIR={source_tree() / 'vendor'}",
        "-DEDGEPROOF_WERROR=ON",
    ]
    cmake("-S", NATIVE, "-B", tmp_path, "--toolchain", arm_build["toolchain"], *settings, *QUICK_BUILD)
    cmake("--build", tmp_path, "--parallel", 2)
    for name in ("edgeproof-runner", "libedgeproof-engine.so", "libedgeproof-jni.so"):
        assert (tmp_path / name).read_bytes()[18] == 183  # ELF's number for AArch64.


@pytest.mark.slow
def test_a_study_on_arm_with_androids_tools(arm_build, tiny, tmp_path):
    toybox, mksh = tool("toybox"), tool("mksh")
    Build().make()  # There is no network inside.
    (tools := tmp_path / "toybox").mkdir()
    for name in run([toybox]).stdout.split():
        (tools / name).symlink_to(toybox)
    shim = tmp_path / "through_qemu.so"
    command = ["cc", "-shared", "-fPIC", f'-DQEMU="{tool("qemu-aarch64")}"', "-xc", "-", "-o", shim]
    subprocess.run(command, input=THROUGH_QEMU.encode(), check=True)

    with Lab(tmp_path) as lab:
        serial, home, _ = lab.plug_in(6001, shell=mksh, tools=tools, preload=shim)
        probe = lab.run(["adb", "shell", "echo $KSH_VERSION; df --version; command -v awk bash"], status=None)
        assert "MIRBSD" in probe.stdout and "toybox" in probe.stdout and "awk" not in probe.stdout
        study = write_params(
            tmp_path / "study",
            models={"m": {"source": tiny}},
            builds={"arm": arm_build},
            targets={"phone": {"kind": "adb", "folder": home / "edgeproof", "build": "arm"}},
            benchmarks={"b": QUICK | {"kv": "f16,q8_0", "threads": 1}},
            quality=LENIENT,
        )
        lab.run([*EDGEPROOF, "run"], study)
    (result,) = load(study / "reports/results.json")["results"]
    assert "NEON = 1" in result["builds"]["arm"]["features"]
    assert result["machine"]["name"] == f"Test {serial.partition(':')[2]} (TEST-SOC)"
    assert [(cell["status"], cell["quality"]["verdict"]) for cell in result["cells"]] == [("ok", "pass")] * 2
    ((conditions, *_),) = (group["conditions"] for group in result["groups"].values())
    assert conditions["temperature_c"] == 30 and conditions["busy_cores"] is not None
