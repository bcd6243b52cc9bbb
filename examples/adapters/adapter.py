"""edgeproof check --command 'python adapter.py' ref.tsv"""

import base64
import sys


def encode(text: str) -> list[int]:
    """Call your tokenizer here. This stand-in gives one id for each UTF-8 byte."""
    return list(text.encode())


def encode_pair(query: str, document: str, max_len: int) -> tuple[list[int], list[int], list[int]]:
    """Call your pair encoder here. It returns the ids, the attention mask and the token type ids."""
    ids = (encode(query) + encode(document))[:max_len]
    padding = [0] * (max_len - len(ids))
    types = ([0] * len(encode(query)) + [1] * len(encode(document)))[:max_len]
    return ids + padding, [1] * len(ids) + padding, types + padding


for line in sys.stdin:
    columns = line.rstrip("\r\n").split("\t")
    try:
        texts = [base64.b64decode(column).decode() for column in columns[:2]]
        lists = encode_pair(*texts, int(columns[2])) if len(columns) == 3 else [encode(texts[0])]
        print("\t".join(",".join(map(str, ids)) for ids in lists), flush=True)
    except Exception as error:
        print(f"!{error!r}", flush=True)
