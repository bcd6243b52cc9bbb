import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import edgeproof, load, shared

from edgeproof import EdgeproofError
from edgeproof.bench.importers import import_file

OLD_TABLE = """\
| model        |     size |  params | backend | ngl | test   |           t/s |
| ------------ | -------: | ------: | ------- | --: | ------ | ------------: |
| tiny 1B Q4_0 | 0.60 GiB |  1.10 B | CUDA    |  99 | pp 512 | 2400.5 ± 12.0 |
| tiny 1B Q4_0 | 0.60 GiB |  1.10 B | CUDA    |   0 | pp 512 |  240.05 ± 1.0 |
| tiny 1B Q4_0 | 0.60 GiB |  1.10 B | CUDA    |  99 | pp16+tg4 @ d32 | 90.0 ± 0.0 |

build: 1a2b3c4 (1000)
"""
PASTED_LOG = """\
$ adb shell ./llama-bench {options}
load_tensors: offloaded 17/17 layers to GPU
load_tensors:          CPU model buffer size =   {on_cpu} MiB
load_tensors:  HTP0-REPACK model buffer size =   100.00 MiB
| model | backend | ngl | dev | test | t/s |
| --- | --- | --- | --- | --- | --- |
ggml-hex: new session: HTP0
| first | HTP | 99 | HTP0 | pp128 | 170.0 ± 1.0 |
| first | HTP | 99 | HTP0 | tg64 | 50.0 ± 1.0 |
| second | HTP | 99 | HTP0 | tg64 | 20.0 ± 1.0 |
"""
CSV = 'build_commit,model_type,cuda,n_threads,n_gpu_layers,n_prompt,n_gen,avg_ts\n"abc","m","0","4","99","0","8","12.50"\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("import") / "results.txt"

    def read(text):
        path.write_bytes(text.encode())
        return import_file(path)

    return read


def test_the_four_formats_describe_the_same_cells():
    shapes = []
    for extension in ("json", "jsonl", "csv", "md"):
        result = import_file(shared(f"llama-bench-cpu.{extension}"))
        shapes.append(
            [
                (
                    c["source"]["index"],
                    c["mode"],
                    c["kv"],
                    c["phase"],
                    c["depth"],
                    c["threads"],
                    c["flash_attn"],
                )
                for c in result["cells"]
            ]
        )
        assert len(result["comparisons"]) == 24 and {
            (c["low"], c["high"], c["verdict"]) for c in result["comparisons"]
        } == {(None, None, "inconclusive")}
    assert shapes[1:] == shapes[:-1] and shapes[0][7] == (7, "cpu", "f16/q8_0", "decode", 64, 2, True)
    assert result["cells"][0]["tokens_per_s"] == 1037.95 and result["cells"][0]["build"] == "f5e6915"


def test_pocketpal_placement(tmp_path):
    edgeproof("import", shared("pocketpal-poco-myron.json"), "--json", tmp_path / "a.json")
    cells = load(tmp_path / "a.json")["cells"]
    runs = {
        cell["source"]["index"]: cell["placement"]["verdict"] for cell in cells if cell["device"] == "HTP"
    }
    assert Counter(runs.values()) == {"cpu": 53, "partial": 15, "accelerated": 16}
    assert len({cell["id"] for cell in cells}) == 504 and "Snapdragon" in cells[0]["machine"]


def test_an_older_table(read):
    result = read("\ufeff" + OLD_TABLE.replace("\n", "\r\n"))
    seen = [
        (c["device"], c["phase"], c["prompt"], c["depth"], c["tokens_per_s"], c["placement"]["verdict"])
        for c in result["cells"]
    ]
    assert seen == [
        ("CUDA", "prefill", 512, 0, 2400.5, "unknown"),
        ("CPU", "prefill", 512, 0, 240.05, "cpu"),
        ("CUDA", "request", 16, 32, 90, "unknown"),
    ]
    (comparison,) = result["comparisons"]
    assert comparison["ratio"] == pytest.approx(10) and not comparison["placed_as_asked"]


@pytest.mark.parametrize(
    ("on_cpu", "verdict"), [("50.00", "accelerated"), ("300.00", "partial"), ("3000.00", "cpu")]
)
def test_a_pasted_log_is_evidence_for_its_own_model_only(read, on_cpu, verdict):
    cells = read(PASTED_LOG.replace("{on_cpu}", on_cpu))["cells"]
    assert [cell["placement"]["verdict"] for cell in cells] == [verdict, verdict, "unknown"]


ROW = {"build_commit": "abc", "model_type": "m", "n_threads": 4, "n_prompt": 0, "n_gen": 8, "avg_ts": 12.5}


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "My run\n\n" + CSV.replace(",", ";").replace("12.50", "12,50").replace("avg_ts", "AVG_TS") + ";;;;\n",
        CSV.replace('"', "").replace(",", "\t"),
        f"loading {{model}}\n{json.dumps([ROW], indent=2)}\ndone",
        f"warning: slow\n{json.dumps(ROW)}\n",
    ],
)
def test_forms_of_one_result(read, text):
    assert [(c["mode"], c["phase"], c["threads"], c["tokens_per_s"]) for c in read(text)["cells"]] == [
        ("cpu", "decode", 4, 12.5)
    ]


def test_a_decimal_comma_is_read_and_grouped_digits_are_not_guessed_at(read):
    assert read(CSV.replace("12.50", "1214,5"))["cells"][0]["tokens_per_s"] == 1214.5
    for rate in ("1,214.5", "1.214,5", "1\xa0214,5"):
        with pytest.raises(EdgeproofError, match="line 2: .*without grouping"):
            read(CSV.replace("12.50", rate))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no benchmark results"),
        ("a,b\n1,2\n", "no benchmark results"),
        (json.dumps([ROW, ROW], indent=1)[:-30], "line 10: .*cut short"),
        (CSV.replace("12.50", "fast"), "line 2: .*'fast'"),
        (CSV.replace("12.50", "1,250"), "decimals or thousands"),
        (CSV.replace('"m"', '""'), "line 2: .*totals"),
        (CSV.replace("12.50", "nan"), "not a plain number"),
        (OLD_TABLE.replace("| 2400.5 ± 12.0 |", ""), "line 3"),
        ('{"runs": [{"model_id": "m"}]}', "run 0"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, message):
    with pytest.raises(EdgeproofError, match=message):
        read(text)


@given(
    st.sampled_from([OLD_TABLE, CSV, json.dumps(ROW), PASTED_LOG]),
    st.integers(0, 400),
    st.integers(0, 9),
    st.text('|,"{}[]:\n0-.e ', max_size=3),
)
def test_no_damage_breaks_the_importer(read, text, at, cut, insert):
    at %= len(text)
    try:
        assert json.dumps(read(text[:at] + insert + text[at + cut :]).to_dict(), allow_nan=False)
    except EdgeproofError as error:
        assert "results.txt" in str(error)
