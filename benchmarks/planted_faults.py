"""How many planted faults `hunt` finds, beside llama.cpp's 46 test strings."""

import os

from common import ROOT, hunt, verdict
from planted_ports import FAULTS, TOKENIZERS, correct, make

from edgeproof.llama.source import vocabulary

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(ROOT / "benchmarks"), os.environ.get("PYTHONPATH")])
)
STRINGS = (
    vocabulary("gpt-2").with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
)

found = named = listed = total = false_findings = 0
for family, faults in FAULTS.items():
    right, tokenizer = correct(family), ("--tokenizer", TOKENIZERS[family])
    false_findings += len(
        hunt(f"python:planted_ports:{family}_correct", *tokenizer, "--seconds", 30)["findings"]
    )
    for number, fault in enumerate(faults):
        # The inputs come in a fixed order, so what 3 s find, 30 s find too.
        for seconds in (3, 30):
            if findings := hunt(f"python:planted_ports:{family}_{number}", *tokenizer, "--seconds", seconds)[
                "findings"
            ]:
                break
        port = make(family, fault)
        by_list = any(port.encode(text) != right.encode(text) for text in STRINGS)
        total, found, listed = total + 1, found + bool(findings), listed + by_list
        named += any(finding["cause"] != "unknown" for finding in findings)
        causes = " ".join(f"{finding['id']}:{finding['count']}" for finding in findings) or "NOT FOUND"
        print(
            f"{family:<10}{fault:<37}{'in the 46' if by_list else '':<10}{seconds:>2} s  {causes}", flush=True
        )
verdict(f"share of {total} planted faults found", found / total, least=0.95)
verdict("findings against the correct ports", false_findings, most=0)
print(f"     a cause was confirmed for {named}; llama.cpp's {len(STRINGS)} strings find {listed}")
