"""Reference TSVs and corpora, as they are really saved."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import byte_tsv

from edgeproof import EdgeproofError
from edgeproof.conformance.corpus import read_pairs, read_texts
from edgeproof.conformance.protocol import Mode
from edgeproof.conformance.tasks import TASKS
from edgeproof.conformance.tsv import read_batches

TEXTS = ["  spaced ", "e\u0301, not é", 'a "quote"; and\u2028more', "007"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def saved(folder, name, data):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder / name


def cases(path):
    return [
        (b.mode, TASKS[b.mode.task].case_of_request(r), e)
        for b in read_batches(path)
        for r, e in zip(b.requests, b.expected, strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "YQ==\t1,2\n\t\n",
        "\ufeffYQ==\t1,2\r\n\t\r\n",
        "\ufeff# a note\r\n\r\n  \nYQ==\t1, 2 \n\t",
        '"# saved by a spreadsheet, with quotes"\t\nYQ==\t"1,02"\t\t\n\t\t\t\n',
    ],
)
def test_tsv_spellings_are_equal(folder, text):
    assert cases(saved(folder, "a.tsv", text)) == [(Mode(), "a", b"1,2"), (Mode(), "", b"")]


def test_empty_rows_among_pairs_are_skipped(folder):
    pair, empty = "YQ==\t\t2\t1,0\t1,0\r\n", "\t\t\t\t\r\n"
    assert cases(saved(folder, "a.tsv", empty + pair + empty + pair)) == cases(
        saved(folder, "b.tsv", pair * 2)
    )
    assert cases(saved(folder, "c.tsv", "YQ==\t1\t\t\t\n" + empty))[1] == (Mode(), "", b"")


def test_flags_hold_from_their_line_on(folder):
    path = saved(folder, "a.tsv", "\t\n# Add_Special: FALSE\n\t\n# parse_special: false\nYQ==\t\t8\t1\t1\n")
    assert [mode for mode, _, _ in cases(path)] == [Mode(), Mode("encode", False), Mode("pair", False, False)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("YQ== 1", "missing tab"),
        ("Y!==\t1", "bad base64"),
        ("YQ\t1", "bad base64"),
        ("/w==\t1", "UTF-8"),
        ("YQ==\t1,x", "non-numeric id 'x'"),
        ("YQ==\t1,,2", "non-numeric"),
        ("YQ==\t1_0", "non-numeric"),
        ("YQ==\t١", "non-numeric"),
        ("YQ==\t1\t2", "3 columns"),
        ("# add_special: maybe", "true or false"),
    ],
)
def test_a_bad_tsv_line_is_named(folder, line, cause):
    with pytest.raises(EdgeproofError, match=f"line 3: .*{cause}"):
        cases(saved(folder, "a.tsv", f"# note\nYQ==\t1\n{line}\n"))


def test_an_overlong_line_is_refused(folder):
    with (folder / "long.tsv").open("wb") as stream:
        stream.truncate(1 << 30)
    for read in (cases, lambda path: list(read_texts(path))):
        with pytest.raises(EdgeproofError, match="line 1: longer than the limit"):
            read(folder / "long.tsv")


@given(st.lists(st.text(), min_size=1))
def test_any_text_survives_a_tsv(folder, texts):
    assert [text for _, text, _ in cases(byte_tsv(folder / "a.tsv", texts))] == texts


@given(
    st.lists(
        st.sampled_from(
            [b"YQ==", b"\t", b"\n", b"\r", b"1", b",", b"#", b'"', b"text", b"{", b"\0", b"\xff", b";", b" "]
        )
    )
)
def test_no_bytes_break_the_readers(folder, parts):
    readers = {"a.tsv": cases, "a.csv": read_texts, "a.jsonl": read_texts, "a.txt": read_pairs}
    for name, read in readers.items():
        try:
            assert list(read(saved(folder, name, b"".join(parts))))
        except EdgeproofError as error:
            assert name in str(error)


def table(rows, **options):
    stream = io.StringIO()
    csv.writer(stream, **options).writerows(rows)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\n".join(TEXTS)),
        ("a.TXT", "\ufeff" + "\r\n\r\n".join(TEXTS) + "\r\n"),
        ("a.jsonl", "\ufeff" + "\r\n\n".join(json.dumps({"Text": text, "id": 1}) for text in TEXTS)),
        ("a.jsonl", "\n".join(json.dumps(text, ensure_ascii=False) for text in TEXTS)),
        ("a.csv", table([["text"], *([text] for text in TEXTS)])),
        (
            "a.csv",
            "\ufeffMy queries\r\n\r\n" + table([["ID", " TEXT"], *enumerate(TEXTS), ["", ""]], delimiter=";"),
        ),
        ("a.tsv", table([["text", "id"], *((text, 1) for text in TEXTS)], delimiter="\t")),
    ],
)
def test_corpus_forms_give_the_same_untouched_texts(folder, name, text):
    assert list(read_texts(saved(folder, name, text))) == TEXTS


@given(st.lists(st.text(min_size=1), min_size=1))
def test_any_text_survives_a_csv(folder, texts):
    assert list(read_texts(saved(folder, "a.csv", table([["id", "text"], *enumerate(texts)])))) == texts


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", "é".encode("cp1252"), "line 1: not UTF-8"),
        ("a.txt", "a".encode("utf-16"), "line 1: not UTF-8"),
        ("a.txt", "\n\n", "no text"),
        ("a.csv", "a,b\n1,2\n", "--column"),
        ("a.csv", "text\none, two\n", "line 2: more fields"),
        ("a.jsonl", '"a"\n{"text": 3}', "line 2: no text"),
        ("a.csv", "id,text\n1,\n2,\n", "'text' is empty in every row"),
        ("a.jsonl", '[\n  "a"\n]', "line 1: a JSON array over several lines"),
        ("a.jsonl", '"\\ud800"', "surrogate"),
    ],
)
def test_a_bad_corpus_is_explained(folder, name, data, cause):
    with pytest.raises(EdgeproofError, match=cause):
        list(read_texts(saved(folder, name, data)))


def test_pair_corpora(folder):
    assert list(read_pairs(saved(folder, "a.txt", "q\td\r\n"))) == [(1, "q", "d", None)]
    for name in ("max_len", "Max Len", "maxLen"):
        assert list(read_pairs(saved(folder, "a.csv", f"Query;Document;{name}\nq;;8\n"))) == [(2, "q", "", 8)]
