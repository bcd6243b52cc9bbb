"""Results as text for a terminal."""

from support import SAMPLES

from edgeproof.cli.show_conformance import show_check
from edgeproof.results.conformance import CheckResult, HuntResult
from edgeproof.verdicts.loading import load_study


def test_a_check_prints_its_causes_between_the_mismatches_and_the_count(capsys):
    study = load_study(SAMPLES / "v1" / "results.json")
    check = next(each for each in study.of_kind(CheckResult) if each.identical < each.total)
    check = check.replace(examples=check.mismatches[:1], causes=[])
    first, second = study.of_kind(HuntResult)[0].findings[:2]
    causes = [
        first.replace(id="nfc-missing", count=1234, cause="It skips NFC.", remedy="Apply NFC."),
        second.replace(id="unknown-letter", count=1, cause="Unknown.", remedy=None),
    ]
    show_check(check)
    *before, count = capsys.readouterr().out.splitlines()
    assert count == f"{check.identical} of {check.total} identical"
    assert any(line.startswith("mismatch at line") for line in before)
    show_check(check.replace(causes=causes))
    assert capsys.readouterr().out.splitlines() == [
        *before,
        "[nfc-missing] 1,234 rows",
        "  cause:    It skips NFC.",
        "  rule:     Apply NFC.",
        "[unknown-letter] 1 row",
        "  cause:    Unknown.",
        count,
    ]
