"""Finding the Android NDK."""

import os
import re
from pathlib import Path

from edgeproof.errors import EdgeproofError

TOOLCHAIN = "build/cmake/android.toolchain.cmake"
# As in upstream's Snapdragon preset.
CMAKE_ARGS = ("-DANDROID_ABI=arm64-v8a", "-DANDROID_PLATFORM=android-34")
_ANDROID_STUDIO_SDKS = ("~/Android/Sdk", "~/Library/Android/sdk")


def _folders_in_environment(*variables: str) -> list[Path]:
    return [Path(os.environ[name]) for name in variables if os.environ.get(name)]


def _version(ndk: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", ndk.name)]


def find_toolchain() -> Path:
    """The NDK's CMake toolchain file. An NDK named in the environment is preferred, then the newest installed."""
    sdks = _folders_in_environment("ANDROID_HOME", "ANDROID_SDK_ROOT")
    sdks += [Path(sdk).expanduser() for sdk in _ANDROID_STUDIO_SDKS]
    installed = sorted((ndk for sdk in sdks for ndk in sdk.glob("ndk/*")), key=_version, reverse=True)
    for ndk in [*_folders_in_environment("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"), *installed]:
        if (ndk / TOOLCHAIN).is_file():
            return ndk / TOOLCHAIN
    raise EdgeproofError(
        "No Android NDK was found. Install one with Android Studio's SDK Manager, or set ANDROID_NDK_HOME."
    )
