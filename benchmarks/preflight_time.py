"""What preflight adds to a first run, and what each configuration takes."""

import os
import tempfile
from pathlib import Path

from common import EDGEPROOF, smollm2, timed, verdict

from edgeproof.llama.source import source_tree

command, sources = [*EDGEPROOF, "preflight", smollm2(), "--kv"], source_tree().parent
with tempfile.TemporaryDirectory() as cache:
    Path(cache, "source").symlink_to(sources)
    os.environ["EDGEPROOF_CACHE"] = cache
    timed([*EDGEPROOF, "build"])  # A study compiles the runner anyway.
    verdict("seconds added to a first run, for two KV types", timed([*command, "f16,q8_0"]), most=90)
    verdict("seconds for one configuration", timed([*command, "f16"]), most=10)
