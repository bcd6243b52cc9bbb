"""Lists what `hunt` finds in three tokenizer libraries that others wrote.

Each is hunted for 20 seconds on a BPE, a WordPiece and a Unigram tokenizer. Run `npm install` in examples/ports first.
"""

import shlex
import sys

from common import GPT2, MINILM, ROOT, XLMR, argument_parser, figure, run_hunt, size

from edgeproof.models.locate import ModelFiles
from edgeproof.system.text import escape

TOKENIZERS = size((GPT2, MINILM, XLMR), short=(GPT2,))
SECONDS = size(20, short=1)
PORTS = ROOT / "examples" / "ports"
ADAPTERS = {
    "@huggingface/tokenizers": ["node", PORTS / "huggingface_tokenizers.mjs"],
    "kitoken": [sys.executable, PORTS / "python_ports.py", "kitoken"],
    "tokie": [sys.executable, PORTS / "python_ports.py", "tokie"],
}


def hunt_port(port: str, tokenizer: str) -> None:
    command = shlex.join(map(str, [*ADAPTERS[port], ModelFiles(tokenizer).required("tokenizer.json")]))
    result, _ = run_hunt("--command", command, "--tokenizer", tokenizer, "--seconds", SECONDS)
    counts = f"{result['cases']:,} inputs, {result['unexamined']:,} failures not diagnosed"
    figure(f"{port} on {tokenizer.partition('@')[0]}: {counts}")
    for finding in result["findings"]:
        share, example = finding["ordinary_text"]["share"], escape(finding["text"], 30)
        print(
            f"       {finding['id']}: {finding['count']:,}, {share:.0%} of sentences, {example!r}", flush=True
        )


def main() -> None:
    argument_parser(__doc__).parse_args()
    for port in ADAPTERS:
        for tokenizer in TOKENIZERS:
            hunt_port(port, tokenizer)


if __name__ == "__main__":
    main()
