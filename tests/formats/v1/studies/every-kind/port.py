"""A port with one fault: it drops U+2603."""

import base64
import sys

from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file("tiny/tokenizer.json")
for line in sys.stdin:
    text = base64.b64decode(line).decode().replace("\u2603", "")
    print(",".join(map(str, tokenizer.encode(text).ids)), flush=True)
