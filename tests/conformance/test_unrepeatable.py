"""A candidate whose answer depends on earlier inputs fails, and gets no false cause."""

import pytest
from support import byte_tsv, python_command, with_padding

from edgeproof import EdgeproofError, PairEncoder, Reference, check, hunt, open_candidate, reference

CAUSE = "depends-on-earlier-inputs"
PROGRAM = """
import base64, collections, sys
asked = collections.Counter()
for line in sys.stdin:
    asked[line] += 1
    ids = list(base64.b64decode(line))
    {fault}
    print(*ids, sep=",", flush=True)
"""
GROWS = "ids += [2] * (asked[line] - 1)"


def program(folder, fault):
    (folder / "port.py").write_text(PROGRAM.format(fault=fault))
    return python_command(folder / "port.py")


def with_a_shared_list(answer, extra):
    """A port whose cache hands out its own list, to which the caller appends."""
    cache = {}

    def port(key):
        kept = cache.setdefault(repr(key), list(answer(key)))
        given = list(kept)
        kept.append(extra)
        return given

    return port


@pytest.mark.parametrize(
    "fault",
    [GROWS, "ids = ['!already closed'] if asked[line] > 1 else ids", "ids += [2] * (asked[line] > 3)"],
)
def test_a_program_fails_a_check_even_of_one_row(tmp_path, fault):
    result = check(None, byte_tsv(tmp_path / "a.tsv", ["Hi"]), command=program(tmp_path, fault))
    assert result.identical == 0 and [cause.id for cause in result.causes] == [CAUSE] and not result.passes
    assert result.mismatches[0].is_repeat


def test_a_marker_that_changes_in_a_later_batch_fails_its_row(tmp_path):
    command = program(tmp_path, "ids += [2] * (asked[line] > 1 and len(asked) > 2500)")
    result = check(None, byte_tsv(tmp_path / "a.tsv", map(str, range(2600))), command=command)
    assert 1 in [each.line for each in result.mismatches] and result.causes[0].id == CAUSE


def test_an_open_candidate_fails_each_job_by_itself(tmp_path):
    with open_candidate(command=program(tmp_path, "ids += [2] * (asked[line] > 1)")) as candidate:
        for texts in (["a"], ["a"], ["b"]):
            result = check(candidate, byte_tsv(tmp_path / "a.tsv", texts))
            assert result.identical == 0 and [cause.id for cause in result.causes] == [CAUSE]


def test_waiting_for_the_marker_does_not_starve_a_hunt(tmp_path):
    right = f"command:{program(tmp_path, '')}"
    (tmp_path / "wrong").mkdir()
    wrong = program(tmp_path / "wrong", GROWS)
    result = hunt(None, right, 10, command=wrong, only="sentences,built-in")
    assert result.complete and [each.id for each in result.findings] == [CAUSE]
    with pytest.raises(EdgeproofError, match="cannot be a reference"):
        reference(f"command:{wrong}", tmp_path / "a.tsv")


@pytest.mark.parametrize("task", ["encode", "pairs", "decode", "stream", "chat"])
def test_a_python_port_fails_in_every_task(tiny_folder, tmp_path, task):
    folder = with_padding(tiny_folder, tmp_path)
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    tokenizer = Reference(folder).tokenizer

    def pair(query, document, max_len):
        return PairEncoder(folder).encode_pair(query, document, max_len)

    ids = with_a_shared_list(lambda text: tokenizer.encode(text).ids, 2)
    pair_ids = with_a_shared_list(lambda case: pair(*case)["input_ids"], 2)
    pieces = with_a_shared_list(lambda ids: [tokenizer.decode(ids, False)], "!")
    port = {
        "encode": ids,
        "pairs": lambda query, document, max_len: (
            pair_ids((query, document, max_len)),
            pair(query, document, max_len)["attention_mask"],
        ),
        "decode": lambda ids: "".join(pieces(ids)),
        "stream": pieces,
        "chat": lambda messages: ids(messages[-1]["content"]),
    }[task]
    flag = {} if task == "encode" else {task: True}
    result = hunt(port, folder, 600, cases=1, output=tmp_path / "a.tsv", **flag)
    assert [each.id for each in result.findings] == [CAUSE] and result.findings[0].is_repeat
    checked = check(port, tmp_path / "a.tsv")
    assert checked.identical == 0 and [cause.id for cause in checked.causes] == [CAUSE]
