"""The pinned llama.cpp's Hexagon backend over our stand-in driver, for this machine. See native/hexagon."""

from edgeproof.llama.native import Build


def stand_in_environment(arch: str) -> dict[str, str]:
    """With these variables the runner has an HTP0 that computes nothing. Its timings mean nothing."""
    folder = Build().make("edgeproof-hexagon") / "hexagon"
    return {
        "GGML_BACKEND_PATH": str(folder / "libedgeproof-hexagon.so"),
        "GGML_HEXAGON_ARCH": arch,
        "LD_LIBRARY_PATH": str(folder / "steady"),
    }
