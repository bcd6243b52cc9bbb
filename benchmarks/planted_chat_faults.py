"""Measures how many deliberate faults in chat prompt builders `hunt` finds, and whether it names their true causes.

planted_builders.py has a correct builder for each family of template, and copies of it with one fault each.
Each is hunted for up to 20 seconds.
"""

import os

from common import ROOT, FaultOutcome, argument_parser, show_fault_outcomes, size
from planted_builders import FAULTS, reference

from edgeproof import hunt

FAMILIES = size(list(FAULTS), short=list(FAULTS)[:1])
FAULTS_PER_FAMILY = size(None, short=1)  # None takes them all.
# The inputs come in a fixed order, so a full hunt finds whatever a quick one finds. Trying that first saves time.
QUICK_SECONDS, FULL_SECONDS = size((4, 20), short=(0.5, 1))


def count_findings_in_correct_builder(family: str) -> int:
    result = hunt(f"python:planted_builders:{family}_correct", reference(family), FULL_SECONDS, chat=True)
    print(f"{family}, correct builder: {len(result.findings)} findings in {result.cases:,} conversations")
    return len(result.findings)


def hunt_fault(family: str, name: str) -> FaultOutcome:
    builder = f"python:planted_builders:{family}_{list(FAULTS[family]).index(name)}"
    for seconds in (QUICK_SECONDS, FULL_SECONDS):
        findings = hunt(builder, reference(family), seconds, chat=True).findings
        if findings and all(finding.stage != "unknown" for finding in findings):
            break
    named = {finding.id for finding in findings if finding.stage != "unknown"}
    true_causes = set(FAULTS[family][name].causes.split())
    outcome = FaultOutcome(bool(findings), bool(named & true_causes), bool(named - true_causes))
    summary = " ".join(f"{finding.id}:{finding.count}" for finding in findings) or "NOT FOUND"
    if outcome.has_false_cause:
        summary += "  FALSE CAUSE"
    print(f"  {name:<30}{seconds:>2} s  {summary}", flush=True)
    return outcome


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"{', '.join(FAULTS)} (default: all)")
    families = parser.parse_args().families or FAMILIES
    if unknown := set(families) - set(FAULTS):
        parser.error(f"there is no family '{min(unknown)}'. Choose from {', '.join(FAULTS)}.")
    os.chdir(ROOT / "benchmarks")  # A `python:` candidate is imported from the current folder.
    false_findings, outcomes = 0, []
    for family in families:
        false_findings += count_findings_in_correct_builder(family)
        outcomes += [hunt_fault(family, name) for name in list(FAULTS[family])[:FAULTS_PER_FAMILY]]
    show_fault_outcomes(outcomes, false_findings, "builders")


if __name__ == "__main__":
    main()
