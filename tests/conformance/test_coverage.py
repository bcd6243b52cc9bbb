"""A check or a hunt says what it left out, and does not pass on too little."""

import json
import time

import pytest
from support import ROOT, byte_tsv, python_command, with_padding

from edgeproof import EdgeproofError, Reference, check, hunt, merge_shards, reference
from edgeproof.conformance import hunt as hunting
from edgeproof.conformance.builtin_corpus import ORDINARY
from edgeproof.conformance.chat.conversation import turn
from edgeproof.results.store import save
from edgeproof.verdicts.gate import answer_for
from edgeproof.wording.conformance import coverage

BYTES = python_command(ROOT / "examples/adapters/adapter.py")
PICKY = (
    "{% for m in messages %}{{ raise_exception('no tools') if m.role == 'tool' }}{{ m.content }}{% endfor %}"
)
SLOW_START = """
import base64, sys, time, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1])
time.sleep(3)
for line in sys.stdin:
    print(*tokenizer.encode(base64.b64decode(line).decode()).ids, sep=",", flush=True)
"""


@pytest.fixture(scope="module")
def tokenizer(tiny_folder):
    return Reference(tiny_folder).tokenizer


def messages(result, outcome):
    return {item.name: item.message for item in answer_for(result).with_outcome(outcome)}


def test_starting_takes_none_of_the_budget(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(hunting, "ORDINARY_SECONDS", 0)
    (tmp_path / "port.py").write_text(SLOW_START)
    result = hunt(
        None, tiny_folder, 2, command=python_command(tmp_path / "port.py", tiny_folder / "tokenizer.json")
    )
    assert result.passes and result.cases > len(ORDINARY)


def test_ordinary_text_is_finished_past_the_budget_whatever_the_corpus(tokenizer, tiny_folder, tmp_path):
    def drops_the_last_sentence(text):
        return tokenizer.encode(text.replace(last, "")).ids

    last = ORDINARY[-1]
    (tmp_path / "a.txt").write_text("Hi\n")
    result = hunt(drops_the_last_sentence, tiny_folder, 0.001, corpus=tmp_path / "a.txt", cases=1)
    assert result.plan.ordinary_text.tried == len(ORDINARY) and result.findings and not result.passes


def test_a_hunt_that_does_not_finish_ordinary_text_fails(tokenizer, tiny_folder, monkeypatch):
    def slow(text):
        time.sleep(0.1)
        return tokenizer.encode(text).ids

    monkeypatch.setattr(hunting, "ORDINARY_SECONDS", 0.2)
    result = hunt(slow, tiny_folder, 0.2)
    assert not result.findings and "raise --seconds" in messages(result, "fail")["hunt coverage"]
    assert "sweep (0 of 1,112,064)" in messages(result, "unchecked")["hunt, generators that never ran"]


def test_failures_that_there_was_no_time_to_examine_are_counted(tiny_folder):
    result = hunt(lambda _text: [1], tiny_folder, 0.001, only="sentences")
    assert result.unexamined == result.cases - 1 > 0
    assert "unexamined-mismatches" in messages(result, "fail")


def test_each_limit_is_named_and_a_correct_port_still_passes(tokenizer, tiny_folder, tmp_path):
    def port(text):
        return tokenizer.encode(text).ids

    counted = hunt(port, tiny_folder, 600, cases=100)
    unchecked = messages(counted, "unchecked")
    assert counted.passes and "--cases" in unchecked["hunt, generators that did not finish"]
    assert "--decode-command" in messages(counted, "pass")["hunt coverage"]
    assert sum(each.tried for each in counted.plan.generators.values()) == counted.cases

    for number in (1, 2):
        shard = hunt(port, tiny_folder, 600, only="sentences,merges", shard=f"{number}/2")
        assert shard.passes and "hunt, other shards" in messages(shard, "unchecked")
        save(tmp_path / f"{number}.json", shard)
    merged = merge_shards(tmp_path / "1.json", tmp_path / "2.json")
    assert merged.passes and list(messages(merged, "unchecked")) == ["hunt, generators not chosen"]
    assert "Every planned" not in coverage(merged) and merged.plan.ordinary_text.tried == len(ORDINARY)
    assert not answer_for(merged.replace(unexamined=1)).passes
    assert "did not record" in coverage(merged.replace(plan=None))

    narrow = hunt(port, tiny_folder, 600, only="merges")
    assert narrow.passes and "none of the ordinary text" in messages(narrow, "unchecked")["hunt coverage"]
    empty_shard = hunt(port, tiny_folder, 600, only="merges", shard="2/2")
    assert empty_shard.passes and not answer_for(empty_shard.replace(shard=None)).passes
    save(tmp_path / "2.json", empty_shard)
    with pytest.raises(EdgeproofError, match="planned different inputs"):
        merge_shards(tmp_path / "1.json", tmp_path / "2.json")


@pytest.mark.parametrize(("roles", "passes"), [("user tool user", True), ("tool user tool", False)])
def test_refused_conversations_are_listed_and_most_is_too_many(
    tokenizer, tiny_folder, tmp_path, capsys, roles, passes
):
    def builder(messages):
        return tokenizer.encode("".join(each["content"] for each in messages)).ids

    (tmp_path / "t.jinja").write_text(PICKY)
    (tmp_path / "a.jsonl").write_text("\n\n".join(json.dumps([turn(role, "Hi")]) for role in roles.split()))
    options = {"chat": True, "chat_template": tmp_path / "t.jinja", "corpus": tmp_path / "a.jsonl"}
    reference(tiny_folder, tmp_path / "a.tsv", **options)
    sentence = (
        f"({'line 3' if passes else 'lines 1, 5'}): the chat template fails with TemplateError: no tools"
    )
    assert sentence in capsys.readouterr().err
    hunted = hunt(builder, tiny_folder, 600, only="sentences,corpus", **options)
    for result in (check(builder, tmp_path / "a.tsv"), hunted):
        assert sentence in messages(result, "unchecked")[f"{result.kind}, refused corpus rows"]
        assert result.passes == passes
    assert "refused by the reference" in coverage(hunted)


def test_a_row_of_pairs_is_left_out_only_if_no_length_fits(tiny_folder, tmp_path):
    (tmp_path / "a.csv").write_text("query,document,max_len\nlong query,d,\nlong query,d,3\n")
    options = {"pairs": True, "truncation": "only_second", "corpus": tmp_path / "a.csv"}
    reference(with_padding(tiny_folder, tmp_path), tmp_path / "a.tsv", **options)
    result = check(None, tmp_path / "a.tsv", command=BYTES, causes=False)
    assert result.corpus_rows.to_dict() == {"read": 2, "left_out": 1}
    assert [(each.lines, "only_second" in each.reason) for each in result.left_out] == [([2, 3], True)]


def test_a_tsv_that_lost_rows_says_so(tmp_path):
    tsv = byte_tsv(tmp_path / "a.tsv", ["a", "b"])
    rows = tsv.read_text()
    for header, is_short in (
        ("# cases: 5\n", True),
        ("# cases: 2\n", False),
        ("# cases: from our logs\n", False),
    ):
        tsv.write_text(header + rows)
        result = check(None, tsv, command=BYTES)
        assert messages(result, "pass")["check coverage"] == "compared 2 reference cases"
        assert ("check, missing rows" in messages(result, "unchecked")) == is_short


def test_a_hunt_keeps_the_regressions_of_earlier_hunts(tokenizer, tiny_folder, tmp_path):
    def port(*dropped):
        return lambda text: tokenizer.encode("".join(each for each in text if each not in dropped)).ids

    (tmp_path / "a.txt").write_text("☃\n☂\n", encoding="utf-8")
    options = {"only": "corpus", "corpus": tmp_path / "a.txt", "output": tmp_path / "a.tsv"}
    for dropped in ("☃", "☂", "☂", ""):
        hunt(port(dropped), tiny_folder, 600, **options)
    result = check(port("☃", "☂"), tmp_path / "a.tsv", causes=False)
    assert [each.text for each in result.mismatches] == ["☃", "☂"] and result.written_cases == result.total
    mistyped = (tmp_path / "a.tsv").read_text() + "a row without a tab\n"
    (tmp_path / "a.tsv").write_text(mistyped)
    hunt(port("☃"), tiny_folder, 600, **options)
    assert (tmp_path / "a.tsv").read_text().startswith(mistyped)
