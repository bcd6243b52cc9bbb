"""Where the runner runs. Each kind of target is one file."""

from edgeproof.bench.targets.adb import AdbTarget
from edgeproof.bench.targets.local import LocalTarget
from edgeproof.bench.targets.ssh import SshTarget
from edgeproof.bench.targets.target import Target
from edgeproof.config.schema import TargetSettings
from edgeproof.errors import EdgeproofError, nearest

TARGETS: dict[str, type[Target]] = {"local": LocalTarget, "adb": AdbTarget, "ssh": SshTarget}


def kind_of(settings: TargetSettings) -> type[Target]:
    if settings.kind not in TARGETS:
        raise EdgeproofError(f"kind: '{settings.kind}' is not possible. {nearest(settings.kind, TARGETS)}")
    TARGETS[settings.kind].check_settings(settings)
    return TARGETS[settings.kind]


def open_target(settings: TargetSettings) -> Target:
    return kind_of(settings)(settings)
