"""The gate's items as JUnit XML."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from edgeproof.system.text import printable
from edgeproof.verdicts.items.item import Item

# The XML element for each outcome. A pass has none.
_ELEMENTS = {"fail": "failure", "accepted": "skipped", "unchecked": "skipped"}


def junit(items: Sequence[Item]) -> str:
    by_suite = defaultdict(list)
    for item in items:
        by_suite[printable(item.suite)].append(item)
    root = ElementTree.Element("testsuites", name="edgeproof")
    for name, suite_items in by_suite.items():
        counts = Counter(_ELEMENTS.get(item.outcome) for item in suite_items)
        totals = {
            "tests": len(suite_items),
            "failures": counts["failure"],
            "errors": 0,
            "skipped": counts["skipped"],
        }
        attributes = {key: str(count) for key, count in totals.items()}
        suite = ElementTree.SubElement(root, "testsuite", attributes, name=name)
        for item in suite_items:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(item.name))
            if element := _ELEMENTS.get(item.outcome):
                outcome = ElementTree.SubElement(case, element, message=printable(item.message))
                outcome.text = printable(item.detail[:2000])
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
