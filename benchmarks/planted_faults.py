"""Measures how many deliberate faults in tokenizers `hunt` finds, and whether it names their true causes.

planted_ports.py has a correct port for each family of tokenizer, and copies of it with one fault each. Each is
hunted for up to 30 seconds. For comparison, each faulty port is also tried on llama.cpp's own 46 test strings.
"""

import os

from common import ROOT, FaultOutcome, argument_parser, figure, show_fault_outcomes, size
from planted_ports import FAULTS, TOKENIZERS, TRUE_CAUSES, correct, make

from edgeproof import Reference, hunt
from edgeproof.llama.source import vocabulary

FAMILIES = size(list(FAULTS), short=list(FAULTS)[:1])
FAULTS_PER_FAMILY = size(None, short=1)  # None takes them all.
# The inputs come in a fixed order, so a full hunt finds whatever a quick one finds. Trying that first saves time.
QUICK_SECONDS, FULL_SECONDS = size((4, 30), short=(0.5, 1))


def llama_cpp_test_strings() -> list[str]:
    text = vocabulary("gpt-2").with_suffix(".gguf.inp").read_bytes().decode()
    return text.split("\n__ggml_vocab_test__\n")[:-1]


def is_found_by(strings: list[str], family: str, fault: str) -> bool:
    faulty, right = make(family, fault), correct(family)
    return any(faulty.encode(text) != right.encode(text) for text in strings)


def hunt_fault(family: str, fault: str, reference: Reference) -> FaultOutcome:
    port = f"python:planted_ports:{family}_{list(FAULTS[family]).index(fault)}"
    for seconds in (QUICK_SECONDS, FULL_SECONDS):
        findings = hunt(port, reference, seconds).findings
        if any(finding.stage != "unknown" for finding in findings):
            break
    true_causes = set(TRUE_CAUSES[fault].split())
    # A symptom describes a difference without claiming a cause, so it is never a false cause.
    # It counts as true where TRUE_CAUSES lists it.
    claimed = {
        finding.kind_id for finding in findings if finding.stage != "unknown" and not finding.is_symptom
    }
    outcome = FaultOutcome(
        is_found=bool(findings),
        has_true_cause=any(finding.kind_id in true_causes for finding in findings),
        has_false_cause=bool(claimed - true_causes),
    )
    labels = [f"{each.id}:{each.count}{' (symptom)' if each.is_symptom else ''}" for each in findings]
    if outcome.has_false_cause:
        labels.append(" FALSE CAUSE")
    print(f"{family:<10}{fault:<37}{seconds:>2} s  {' '.join(labels) or 'NOT FOUND'}", flush=True)
    for finding in findings:
        if finding.scope != "rule" or finding.kind_id not in true_causes:
            print(f"{'':<12}{finding.description}: {finding.cause}")
    return outcome


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="WORD",
        help="hunt only the ports whose 'FAMILY: FAULT' contains one of these",
    )
    words = parser.parse_args().words

    def is_wanted(family: str, fault: str) -> bool:
        return not words or any(word in f"{family}: {fault}" for word in words)

    if not any(is_wanted(family, fault) for family in FAMILIES for fault in FAULTS[family]):
        parser.error("no fault's name contains any of these words.")
    os.chdir(ROOT / "benchmarks")  # A `python:` candidate is imported from the current folder.
    strings = llama_cpp_test_strings()
    false_findings, found_by_strings, outcomes = 0, 0, []
    for family in FAMILIES:
        reference = Reference(TOKENIZERS[family])
        if is_wanted(family, "correct"):
            false_findings += len(
                hunt(f"python:planted_ports:{family}_correct", reference, FULL_SECONDS).findings
            )
        for fault in [name for name in FAULTS[family] if is_wanted(family, name)][:FAULTS_PER_FAMILY]:
            outcomes.append(hunt_fault(family, fault, reference))
            if is_found_by(strings, family, fault):
                found_by_strings += 1
    show_fault_outcomes(outcomes, false_findings, "ports")
    figure(f"llama.cpp's {len(strings)} strings find {found_by_strings}")


if __name__ == "__main__":
    main()
