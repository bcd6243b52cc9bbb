"""kitoken or tokie as a candidate: python python_ports.py kitoken|tokie tokenizer.json"""

import base64
import sys
from collections.abc import Callable

import tokenizers


def kitoken(path: str) -> Callable[[str], list[int]]:
    from kitoken import Kitoken

    # kitoken does not add the opening and closing tokens, so take them from the reference.
    special_ids = tokenizers.Tokenizer.from_file(path).encode("").ids
    port = Kitoken.from_tokenizers_file(path)
    return lambda text: special_ids[:-1] + port.encode(text, True) + special_ids[-1:]


def tokie(path: str) -> Callable[[str], list[int]]:
    from tokie import Tokenizer

    port = Tokenizer.from_json(path)
    return lambda text: port.encode(text).ids


encode = {"kitoken": kitoken, "tokie": tokie}[sys.argv[1]](sys.argv[2])
for line in sys.stdin:
    try:
        print(",".join(map(str, encode(base64.b64decode(line).decode()))), flush=True)
    except Exception as error:
        print(f"!{error!r}", flush=True)
