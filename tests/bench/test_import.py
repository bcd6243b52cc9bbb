import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import edgeproof, load, shared

from edgeproof import EdgeproofError
from edgeproof.bench.importers import import_file
from edgeproof.wording.labels import Labeller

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


def cell_fields(result, *fields):
    """These fields of each cell, whether they belong to the cell, its configuration or its work."""
    cells = (vars(cell) | vars(cell.configuration) | vars(cell.work) for cell in result.cells)
    return [tuple(cell[field] for field in fields) for cell in cells]


def test_the_four_formats_describe_the_same_cells():
    shapes = []
    for extension in ("json", "jsonl", "csv", "md"):
        result = import_file(shared(f"llama-bench-cpu.{extension}"))
        shapes.append(cell_fields(result, "mode", "kv", "phase", "depth", "threads", "flash_attn"))
        assert [cell.source.index for cell in result.cells] == list(range(len(result.cells)))
        assert len(result.comparisons) == 24
        assert {(c.low, c.high, c.verdict) for c in result.comparisons} == {(None, None, "inconclusive")}
    assert shapes[1:] == shapes[:-1] and shapes[0][7] == ("cpu", "f16/q8_0", "decode", 64, 2, True)
    assert cell_fields(result, "tokens_per_s", "build")[0] == (1037.95, "f5e6915")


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
    assert cell_fields(result, "device", "phase", "prompt", "depth", "tokens_per_s") == [
        ("CUDA", "prefill", 512, 0, 2400.5),
        ("CPU", "prefill", 512, 0, 240.05),
        ("CUDA", "request", 16, 32, 90),
    ]
    assert [cell.placement.verdict for cell in result.cells] == ["unknown"] * 3
    (comparison,) = result.comparisons
    assert comparison.ratio == pytest.approx(10) and not comparison.placed_as_asked


@pytest.mark.parametrize(
    ("on_cpu", "verdict"), [("50.00", "accelerated"), ("300.00", "partial"), ("3000.00", "cpu")]
)
def test_a_pasted_log_is_evidence_for_its_own_model_only(read, on_cpu, verdict):
    cells = read(PASTED_LOG.replace("{on_cpu}", on_cpu)).cells
    assert [cell.placement.verdict for cell in cells] == [verdict, verdict, "unknown"]


ROW = {"build_commit": "abc", "model_type": "m", "backends": "CPU"}
ROW |= {"n_threads": 4, "n_prompt": 0, "n_gen": 8, "avg_ts": 12.5}


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "My run\n\n" + CSV.replace(",", ";").replace("12.50", "12,50").replace("avg_ts", "AVG_TS") + ";;;;\n",
        CSV.replace('"', "").replace(",", "\t"),
        f"loading {{model}}\n{json.dumps([ROW], indent=2)}\ndone",
        f"warning: slow\n{json.dumps(ROW)}\n",
        CSV.replace('"m"', '"m {v2}"'),
        CSV.replace('"99"', '"\N{MINUS SIGN}1"'),
        json.dumps({"build_commit": "abc", "runs": [ROW], "log": "x" * 70_000}),
        f"CREATE TABLE x (\n  avg_ts REAL\n);\nINSERT INTO x ({', '.join(ROW)}) VALUES {tuple(map(str, ROW.values()))};",
        "model\tbackend\tthreads\ttest\tt/s\nm\tCPU\t4\ttg8\t12.50 ± 0.30\n",
        "Model  Backend  Threads  Test  t/s\nm 2B   CPU      4        tg8   12.50 ± 0.30\n",
        "model | backend | threads | test | t/s\n--- | --- | --- | --- | ---\nm | CPU | 4 | tg8 | **12.5**",
        "I/x: | backend | threads | test | t/s |\n|id|name|\n|--|--|\n|0|gpu|\nI/x: | CPU | 4 | tg8 | 12.5 ± 0 |",
    ],
)
def test_forms_of_one_result(read, text):
    result = read(text)
    assert cell_fields(result, "mode", "phase", "threads", "tokens_per_s") == [("cpu", "decode", 4, 12.5)]
    assert not result.skipped


def test_a_decimal_comma_is_read_and_grouped_digits_are_not_guessed_at(read):
    assert read(CSV.replace("12.50", "1214,5")).cells[0].tokens_per_s == 1214.5
    for rate in ("1,214.5", "1.214,5", "1\xa0214,5"):
        with pytest.raises(EdgeproofError, match="line 2: .*without grouping"):
            read(CSV.replace("12.50", rate))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no benchmark results"),
        ("a,b\n1,2\n", "no benchmark results"),
        ("| m | CPU | 4 | pp8 | 6.0 ± 0.1 |\n" * 2, "line 1, line 2: its table's header is missing"),
        (CSV.replace("12.50", "fast"), "line 2: .*'fast'"),
        (CSV.replace("12.50", "1,250"), "decimals or thousands"),
        (CSV.replace('"m"', '""'), "line 2: .*totals"),
        (CSV.replace("12.50", "nan"), "not a plain number"),
        ("| test | t/s |\n| pp8 x4 | 1.5 |", "'pp8 x4' is not one that we know"),
        ("| test | t/s | t/s |\n| pp8 | 1.5 | 2.5 |", "names a column twice"),
        ('{"runs": [{"model_id": "m"}]}', "run 0"),
        ('{"runs": [\n{"requested_backend": "cpu", "pp', "PocketPal's, but is not valid JSON: .*line 2"),
    ],
)
def test_a_file_with_no_readable_row_gets_a_clear_error(read, text, message):
    with pytest.raises(EdgeproofError, match=message):
        read(text)


TABLE = "| model | backend | test | t/s |\n|---|---|---|---|\n| m | CPU | tg8 | 12.5 ± 0.1 |\n"
WIDE_CSV = CSV.replace("avg_ts", "avg_ts,stddev_ts").replace('"12.50"', '"12.50","0.10"')
SWEEP = """\
main: n_kv_max = 512, n_ubatch = 64, flash_attn = 1, n_gpu_layers = -1, n_threads = 3
| PP | TG | N_KV | T_PP s | S_PP t/s | T_TG s | S_TG t/s |
|----|----|------|--------|----------|--------|----------|
| 64 | 16 |  128 |  1.000 |    64.00 |  2.000 |     8.00 |

| PP | TG | B | N_KV | T_PP s | S_PP t/s | T_TG s | S_TG t/s |  T s | S t/s |
|----|----|---|------|--------|----------|--------|----------|------|-------|
| 32 |  8 | 4 |  160 |  1.000 |   128.00 |  1.000 |    32.00 | 2.00 | 80.00 |
"""
TIMINGS = """\
perf: prompt eval time =  500.00 ms /  30 tokens (  16.67 ms per token,  60.00 tokens per second)
perf:        eval time = 2000.00 ms /  18 runs   ( 111.11 ms per token,   9.00 tokens per second)
"""


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("| m | CPU | tg8 | 99.0 ± 0.1 |\nbuild: a (1)\n" + TABLE, [1]),
        (TABLE + "build: a (1)\n| m | 4 | tg8 | 99.0 ± 0.1 |", [5]),
        (TABLE + "\n| model | test | t/s old | t/s new |\n|-|-|-|-|\n| m | pp8 | 1.0 | 2.0 |", [7]),
        (TABLE + "| m | CPU | tg8 | 1", [4]),
        (TABLE + "| m | CPU | tg8 | fast |\n| m | CPU | 4 | tg8 | 1.0 |", [4, 5]),
        (json.dumps([ROW, ROW], indent=1)[:-30], [11]),
    ],
)
def test_an_unreadable_row_is_skipped_and_listed_and_the_rest_are_read(read, text, lines):
    result = read(text)
    assert (
        cell_fields(result, "tokens_per_s") == [(12.5,)] and [each.line for each in result.skipped] == lines
    )


@pytest.mark.parametrize("quote", ['"', ""])
def test_a_csv_cut_anywhere_gives_no_false_rate_and_loses_no_row_silently(read, quote):
    whole = WIDE_CSV.replace('"', quote)
    row = whole.splitlines()[1]
    for length in range(3, row.rindex(",") + 1):
        result = read(whole + row[:length])
        assert cell_fields(result, "tokens_per_s") == [(12.5,)] and result.skipped[0].line == 3, row[:length]


def test_skipped_rows_reach_the_terminal_the_gate_and_the_report(tmp_path):
    (tmp_path / "a.md").write_text(TABLE + "| m | CPU |")
    assert "Skipped line 4" in edgeproof("import", "a.md", "--json", "a.json", cwd=tmp_path).stderr
    assert "Skipped line 4" in edgeproof("gate", "a.json", cwd=tmp_path, status=1).stdout


def test_an_unknown_column_is_a_setting(read):
    rows = [("f16", 0, 100), ("f16", 1, 150), ("q8_0", 0, 90), ("q8_0", 1, 135)]
    result = read(
        "| model | backend | type_k | type_v | xyz | test | t/s |\n"
        + "".join(f"| m | CPU | {kv} | {kv} | {xyz} | pp8 | {rate} |\n" for kv, xyz, rate in rows)
    )
    assert [each.ratio for each in result.comparisons] == [0.9, 0.9]
    assert Labeller(result.cells)(result.cells[1]) == "CPU, f16 KV, xyz 1"


def test_no_cell_of_a_long_series_goes_without_a_comparison(read):
    result = read("| threads | test | t/s |\n" + "".join(f"| {n} | tg8 | {n} |\n" for n in range(1, 21)))
    assert {each.b for each in result.comparisons} == {cell.id for cell in result.cells[1:]}


def test_a_setting_that_the_table_lacks_is_unknown(read):
    table = "| threads | test | t/s |\n| 2 | tg8@pp256 | 10 |\n| 4 | tg8@pp256 | 20 |\n"
    result = read(table + table.replace("| 4", "| 8"))
    assert set(cell_fields(result, "model", "device", "kv", "phase", "depth")) == {
        ("an unnamed model", "unknown", None, "decode", 256)
    }
    assert {cell.placement.verdict for cell in result.cells} == {"unknown"}
    assert [each.ratio for each in result.comparisons] == [2, 2]  # None across the two tables.


def test_sweeps_and_batches(read):
    result = read(SWEEP + "\n" + TIMINGS)
    assert cell_fields(result, "phase", "depth", "tokens_per_s", "threads", "device") == [
        ("prefill", 128, 64, 3, "unknown"),
        ("decode", 128, 8, 3, "unknown"),
        ("prefill", 0, 128, None, "unknown"),
        ("decode", 32, 32, None, "unknown"),
    ]
    assert "sequences together 4" in Labeller(result.cells)(result.cells[3])
    assert [each.reason for each in result.skipped] == ["this line only totals the table above it"] * 2


def test_timing_lines(read):
    on_htp = "load_tensors: HTP0-REPACK model buffer size = 90.00 MiB\n"
    served = TIMINGS.replace("runs  ", "tokens")
    result = read(on_htp + TIMINGS + served + "[ Prompt: 70.5 t/s | Generation: 7.5 t/s ]")
    assert cell_fields(result, "prompt", "output", "depth", "tokens_per_s", "device") == [
        (30, 0, 0, 60, "HTP0"),
        (0, 18, 30, 9, "HTP0"),
        (30, 0, None, 60, "unknown"),
        (0, 18, None, 9, "unknown"),
        (None, 0, None, 70.5, "unknown"),
        (0, None, None, 7.5, "unknown"),
    ]
    assert not result.comparisons and not result.skipped


@given(
    st.sampled_from([OLD_TABLE, CSV, json.dumps(ROW), PASTED_LOG, SWEEP, TIMINGS]),
    st.integers(0, 400),
    st.integers(0, 9),
    st.text('|,"{}[]:\n0-.e ', max_size=3),
)
def test_damaged_input_is_read_or_refused_and_never_crashes(read, text, at, cut, insert):
    at %= len(text)
    try:
        assert json.dumps(read(text[:at] + insert + text[at + cut :]).to_dict(), allow_nan=False)
    except EdgeproofError as error:
        assert "results.txt" in str(error)
