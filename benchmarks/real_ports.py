"""Three ports that others wrote, hunted on each tokenizer family. It needs `npm install` in examples/ports."""

import shlex
import sys

from common import GPT2, MINILM, ROOT, XLMR, hunt

from edgeproof.models.locate import ModelFiles
from edgeproof.system.text import escape

PORTS = ROOT / "examples" / "ports"
COMMANDS = {
    "@huggingface/tokenizers": ["node", PORTS / "huggingface_tokenizers.mjs"],
    "kitoken": [sys.executable, PORTS / "python_ports.py", "kitoken"],
    "tokie": [sys.executable, PORTS / "python_ports.py", "tokie"],
}

for port, words in COMMANDS.items():
    for tokenizer in (GPT2, MINILM, XLMR):
        command = shlex.join(map(str, [*words, ModelFiles(tokenizer).required("tokenizer.json")]))
        result = hunt("--command", command, "--tokenizer", tokenizer, "--seconds", 20)
        print(
            f"{port} on {tokenizer.partition('@')[0]}: {result['cases']:,} inputs, {result['unexamined']:,} unsorted"
        )
        for found in result["findings"]:
            share = found["ordinary_text"]["share"]
            print(
                f"  {found['id']}: {found['count']:,}, {share:.0%} of sentences, {escape(found['text'], 30)!r}",
                flush=True,
            )
