"""Finding the Android NDK."""

import os
import re
from pathlib import Path

from edgeproof.errors import EdgeproofError

TOOLCHAIN = "build/cmake/android.toolchain.cmake"
# As in upstream's Snapdragon preset.
CMAKE_ARGS = ("-DANDROID_ABI=arm64-v8a", "-DANDROID_PLATFORM=android-34")
_STUDIO_SDKS = ("~/Android/Sdk", "~/Library/Android/sdk")


def _named_by(*variables: str) -> list[Path]:
    return [Path(os.environ[name]) for name in variables if os.environ.get(name)]


def _version(ndk: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", ndk.name)]


def find_toolchain() -> Path:
    """That of the NDK that a variable names, or else of the newest that Android Studio installed."""
    sdks = [*_named_by("ANDROID_HOME", "ANDROID_SDK_ROOT"), *(Path(sdk).expanduser() for sdk in _STUDIO_SDKS)]
    installed = sorted((ndk for sdk in sdks for ndk in sdk.glob("ndk/*")), key=_version, reverse=True)
    for ndk in [*_named_by("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"), *installed]:
        if (ndk / TOOLCHAIN).is_file():
            return ndk / TOOLCHAIN
    raise EdgeproofError(
        "No Android NDK was found. Install one with Android Studio's SDK Manager, or set ANDROID_NDK_HOME."
    )
