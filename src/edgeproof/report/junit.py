"""The gate's items as JUnit XML."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from edgeproof.system.text import printable
from edgeproof.verdicts.gate import Item

_ELEMENTS = {"fail": "failure", "accepted": "skipped", "unchecked": "skipped"}


def junit(items: Sequence[Item]) -> str:
    by_suite = defaultdict(list)
    for item in items:
        by_suite[printable(item.suite)].append(item)
    root = ElementTree.Element("testsuites", name="edgeproof")
    for name, own in by_suite.items():
        counts = Counter(_ELEMENTS.get(item.outcome) for item in own)
        totals = {"tests": len(own), "failures": counts["failure"], "errors": 0, "skipped": counts["skipped"]}
        suite = ElementTree.SubElement(root, "testsuite", {k: str(n) for k, n in totals.items()}, name=name)
        for item in own:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(item.name))
            if element := _ELEMENTS.get(item.outcome):
                outcome = ElementTree.SubElement(case, element, message=printable(item.message))
                outcome.text = printable(item.detail[:2000])
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
