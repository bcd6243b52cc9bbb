"""Measures how long `edgeproof preflight` takes: on first use, when it compiles the Hexagon backend, and afterwards.

It starts from a cache that holds only llama.cpp's source and the compiled runner, which any study needs anyway.
A short run uses the usual cache, so that it compiles nothing twice.
"""

import tempfile
from pathlib import Path

from common import EDGEPROOF, SHORT, argument_parser, run, smollm2, verdict

from edgeproof.llama.source import source_tree


def main() -> None:
    argument_parser(__doc__).parse_args()
    preflight = [*EDGEPROOF, "preflight", smollm2(), "--kv"]
    with tempfile.TemporaryDirectory() as cache:
        Path(cache, "source").symlink_to(source_tree().parent)
        variables = {} if SHORT else {"EDGEPROOF_CACHE": cache}
        run([*EDGEPROOF, "build"], variables=variables)
        first = run([*preflight, "f16,q8_0"], variables=variables)
        verdict("seconds added to a first run, for two KV types", first.seconds, most=90)
        later = run([*preflight, "f16"], variables=variables)
        verdict("seconds for one configuration", later.seconds, most=10)


if __name__ == "__main__":
    main()
