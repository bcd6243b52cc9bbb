"""Imports as they come out of adb, logcat and PowerShell, and what they prove about where a run took place."""

import json

import pytest

from edgeproof import EdgeproofError
from edgeproof.bench.importers import import_file
from edgeproof.verdicts.judge import judge

OFFLOADED = "load_tensors: offloaded 25/25 layers to GPU"
REPLY = [
    "llama_perf_context_print:        load time =     300.00 ms",
    "llama_perf_context_print: prompt eval time = 800.00 ms /    64 tokens (   12.50 ms per token,    80.00 tokens per second)",
    "llama_perf_context_print:        eval time = 1000.00 ms /    20 runs   (   50.00 ms per token,    20.00 tokens per second)",
    "llama_perf_context_print:       total time =    1900.00 ms /    84 tokens",
]
HEADER = ["| model | backend | ngl | test | t/s |", "| --- | --- | --: | --: | --: |"]
TABLE = [*HEADER, "| m | HTP | 99 | pp64 | 320.50 ± 1.25 |", "", "build: 0f1e2d3c (4321)"]
RESULT = {"model_type": "m", "backends": "CPU", "n_prompt": 64, "n_gen": 0, "avg_ts": 320.5}
PREFIXES = [
    "",
    "11-30 23:59:58.001  7001  7002 I llama.cpp: ",
    "2025-11-30 23:59:58.001 +0100 u0_a12  7001  7002 W a:b     : ",
    "         1764543598.001  7001  7002 I app     : ",
    "11-30 23:59:58.001 I/app     ( 7001): ",
    "I/app( 7001): ",
    "2025-11-30 23:59:58.001  7001-7002  app    com.example.app     I  ",
    "2025-11-30 23:59:58.001 7001-7002/com.example.app I/app: ",
    "Nov 30 23:59:58 box llama[7001]: ",
    "2025-11-30T23:59:58.0012345Z ",
    "[23:59:58] ",
    "[  812.004512] ",
    "0.01.234.567 I ",
]


def buffer(name, mib):
    return f"load_tensors: {name:>12} model buffer size = {mib:8.2f} MiB"


ON_CPU = [OFFLOADED, buffer("CPU", 399), buffer("HTP0", 1)]
ON_HTP = [OFFLOADED, buffer("CPU", 100), buffer("HTP0", 1), buffer("HTP0-REPACK", 299)]


@pytest.fixture
def read(tmp_path):
    def read(lines, end="\n", encoding="utf-8"):
        (tmp_path / "log.txt").write_bytes("".join(line + end for line in lines).encode(encoding))
        return judge(import_file(tmp_path / "log.txt"))

    return read


def logcat(process, lines):
    return [f"11-30 23:59:58.001 {process:5} {process:5} I app     : {line}" for line in lines]


def shares(result):
    return [cell.placement.weights_share for cell in result.cells]


def verdicts(result):
    return [cell.placement.verdict for cell in result.cells]


def rates(result):
    return [(cell.work.depth, cell.tokens_per_s) for cell in result.cells]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n", "\r", "\n\n", "\nsomething else happened\n"])
@pytest.mark.parametrize("prefix", PREFIXES[:2])
def test_a_load_and_a_reply_survive_line_ends_and_other_lines(read, prefix, end):
    result = read([prefix + line for line in ON_CPU + REPLY], end)
    assert shares(result) == [1 / 400] * 2 and verdicts(result) == ["cpu"] * 2
    assert rates(result) == [(0, 80), (64, 20)] and not result.skipped


@pytest.mark.parametrize("prefix", PREFIXES)
def test_every_format_is_read_behind_a_prefix(read, prefix):
    values = ",".join(f'"{value}"' for value in RESULT.values())
    sql = f"INSERT INTO t ({', '.join(RESULT)}) VALUES {tuple(map(str, RESULT.values()))};"
    lines = [*TABLE, *json.dumps([RESULT], indent=2).splitlines(), sql, ",".join(RESULT), values]
    result = read([prefix + line for line in lines])
    assert rates(result) == [(0, 320.5)] * 4 and not result.skipped
    assert [cell.model for cell in result.cells] == ["m"] * 4
    assert result.cells[0].configuration.build == "0f1e2d3c"


def test_another_process_may_write_inside_an_object(read):
    lines = logcat(1, json.dumps(RESULT, indent=2).splitlines())
    assert rates(read([*lines[:3], *logcat(2, ["battery low"]), *lines[3:]])) == [(0, 320.5)]


def test_processes_that_write_in_turns_keep_their_own_loads_and_depths(read):
    first = logcat(1, ["", *ON_CPU, *REPLY])
    second = logcat(2, [*ON_HTP, *(line.replace(" 64 tokens", " 48 tokens") for line in REPLY)])
    result = read([line for pair in zip(first, second, strict=True) for line in pair])
    assert shares(result) == [1 / 400, 0.75] * 2
    assert [cell.work.depth for cell in result.cells] == [0, 0, 64, 48]


@pytest.mark.parametrize(
    "load",
    [
        [OFFLOADED, buffer("HTP0", 1)],
        [buffer("CPU_REPACK", 10), buffer("HTP0-REPACK", 299)],
        [OFFLOADED, buffer("CPU", 100)],
        [OFFLOADED, buffer("CPU", 100), buffer("HTP0", 1), buffer("HTP0-REPACK", 299)[:-9]],
        [OFFLOADED, buffer("CPU", 100), buffer("HTP0", 1), buffer("HTP0-REPACK", 299)[:22]],
        [buffer("CPU", 1), "load_tensors:   CPU_REPACK model bufwarning: hot", "fer size = 398.00 MiB", buffer("HTP0", 1)],
        ["print_info: file size   = 0.39 GiB (4.50 BPW)", *ON_HTP[:-1]],
        [*ON_HTP, "load_tensors: loading model tensors, this can take a while..."],
        [*ON_CPU, "common_speculative_init: loading draft model 'small.gguf'", *ON_HTP],
        [*ON_HTP[1:], buffer("CPU", 100)],
    ],
)  # fmt: skip
def test_an_incomplete_load_proves_nothing(read, load):
    result = read(load + REPLY)
    assert shares(result) == [None] * 2 and verdicts(result) == ["unknown"] * 2


@pytest.mark.parametrize("start", [0, 1])
def test_each_reply_gets_the_load_before_it(read, start):
    on_cpu, on_htp = ON_CPU[start:], ON_HTP[start:]
    result = read([*on_cpu, *REPLY, *on_cpu, *on_htp, *REPLY, *REPLY, buffer("HTP0", 1), *REPLY])
    assert shares(result)[::2] == [1 / 400, 0.75, None, None]


def test_the_files_of_one_model_add_up(read):
    load = [buffer("CPU_Mapped", 100), buffer("CPU_Mapped", 200), buffer("HTP0", 100).replace(".", ",")]
    assert shares(read(load + REPLY)) == [0.25] * 2


def test_a_load_does_not_pass_from_a_skipped_row_to_the_next(read):
    assert shares(read([*HEADER, *ON_HTP, "| other | HTP | 99 |", TABLE[2]])) == [None]


def test_a_decode_line_does_not_take_the_depth_of_another_run(read):
    assert rates(read([REPLY[1], *ON_CPU, REPLY[2]])) == [(None, 80), (None, 20)]


@pytest.mark.parametrize(
    ("columns", "verdict"),
    [
        ({"backend": "CUDA"}, "unknown"),
        ({"backend": "Vulkan", "test": "pp32"}, "unknown"),
        ({"backend": "MTL,BLAS", "test": "pp64+tg8"}, "unknown"),
        ({"backend": "OpenCL,Future"}, "unknown"),
        ({"backend": "CUDA", "nopo": 0}, "unknown"),
        ({"backend": "Vulkan,HTP", "dev": "HTP0/Vulkan0"}, "unknown"),
        ({}, "unknown"),
        ({"backend": "CUDA", "nopo": 1}, "cpu"),
        ({"backend": "CUDA", "dev": "none"}, "cpu"),
        ({"backend": "CUDA", "test": "pp31"}, "cpu"),
        ({"backend": "CUDA", "n_ubatch": 16}, "cpu"),
        ({"backend": "CUDA", "test": "tg64 @ d512"}, "cpu"),
        ({"backend": "OpenCL,HTP"}, "cpu"),
        ({"backend": "BLAS"}, "cpu"),
    ],
)
def test_a_gpu_may_take_large_batches_from_a_run_with_no_layers_on_it(read, columns, verdict):
    row = {"ngl": 0, "test": "pp64", "t/s": 50} | columns
    assert verdicts(read(["|".join(row), "|".join(map(str, row.values()))])) == [verdict]


def test_that_holds_in_every_format(read):
    on_cuda = RESULT | {"backends": "CUDA", "n_gpu_layers": 0}
    rows = [on_cuda | {"no_op_offload": 0}, on_cuda | {"no_op_offload": 1}]
    assert verdicts(read(map(json.dumps, rows))) == ["unknown", "cpu"]

    batched = {"n_kv_max": 4096, "n_gpu_layers": 0, "pp": 8, "tg": 8, "speed_pp": 9, "speed_tg": 3}
    result = read(json.dumps(batched | {"pl": sequences}) for sequences in (1, 4, 32))
    assert verdicts(result) == ["cpu", "cpu", "unknown", "cpu", "unknown", "unknown"]

    load = ["load_tensors: offloaded 0/25 layers to GPU", buffer("CPU_Mapped", 400)]
    computes_on = "sched_reserve: {} compute buffer size = 9.00 MiB".format
    assert verdicts(read(load + REPLY)) == ["unknown", "cpu"]
    assert read([*load, computes_on("CUDA0"), *REPLY]).cells[0].may_have_run_on == "CUDA0"
    assert verdicts(read([*load, computes_on("CPU"), *REPLY])) == ["cpu", "cpu"]
    assert verdicts(read(load[1:] + REPLY)) == ["cpu", "cpu"]

    run = {"model_id": "m", "requested_backend": "cpu", "pp_avg": 9, "tg_avg": 3}
    for platform, prefill in (("ios", "unknown"), ("android", "cpu")):
        app = {"platform": platform, "bench": {"pp": 64, "tg": 8}, "runs": [run]}
        assert verdicts(read([json.dumps(app)])) == [prefill, "cpu"]


def test_such_a_run_is_no_baseline_for_the_cpu(read):
    load = [buffer("CPU_Mapped", 100), buffer("CUDA0", 300)]
    rows = [f"| m | CUDA | {layers} | {test} | 9 |" for layers in (99, 0) for test in ("pp64", "tg8")]
    result = read(HEADER + load + rows)
    assert {each.work.phase: each.placed_as_asked for each in result.comparisons} == {
        "prefill": False,
        "decode": True,
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252", "cp437"])
def test_a_table_is_read_in_the_encodings_that_windows_writes(read, encoding):
    result = read(TABLE, "\r\n", encoding)
    assert rates(result) == [(0, 320.5)] and result.cells[0].configuration.build == "0f1e2d3c"


@pytest.mark.parametrize(
    "mark", [" ┬▒ ", "Â±", " ?? ", " +/- ", " 卤 ", " ", " &#177; ", r" \xb1 ", "\ufffd"]
)
def test_any_mark_may_stand_before_the_deviation(read, mark):
    assert rates(read(line.replace(" ± ", mark) for line in TABLE)) == [(0, 320.5)]


@pytest.mark.parametrize(
    "rate",
    ["1 320,50", "1'320.50", "1\ufffd320,50", "1 320,50 ± 2", "1,320.50 ┬▒ 2", "1,320 ± 2", "1.320,50 ± 2",
     "1.3k±0.1", "1.3 k ± 0.1"],
)  # fmt: skip
def test_a_part_of_a_number_is_never_taken_for_the_rate(read, rate):
    with pytest.raises(EdgeproofError, match="line 3: the rate is"):
        read([*HEADER, f"| m | CPU | 0 | pp64 | {rate} |"])


def test_a_point_is_not_trusted_beside_decimal_commas(read):
    row = "| m | CPU | 0 | pp64 | {} |".format
    assert rates(read([*HEADER, row("1.320"), row("30.5"), row("1.5e3")])) == [
        (0, 1.32),
        (0, 30.5),
        (0, 1500),
    ]
    result = read([*HEADER, row("1.320"), row("30,5")])
    assert rates(result) == [(0, 30.5)] and "could mark thousands" in result.skipped[0].reason


def test_a_rate_that_lost_its_point_is_skipped(read):
    result = read(["n_prompt;avg_ns;avg_ts", "64;200000000;320500000", "64;200000000;320,5"])
    assert rates(result) == [(0, 320.5)] and "lost its decimal point" in result.skipped[0].reason


@pytest.mark.parametrize(
    "damaged",
    [
        json.dumps(RESULT, indent=2).splitlines()[2:],
        [json.dumps(RESULT)[5:]],
        [json.dumps(RESULT)[:-8]],
        [json.dumps({"tags": {"a": 1}} | RESULT)],
        [json.dumps({"output": json.dumps(RESULT)})],
        [str(RESULT)],
        ["m  CPU  pp64  320.50 ± 1.25"],
        ["m,CPU,64,0,2025-11-30T23:59:58Z,200000000,320.5"],
        ["|id|name|", "|--|--|", "|0|gpu|", "| 64 | 16 | 128 | 1.000 | 64.00 | 2.000 | 8.00 |"],
        ["[ Prompt: 70.5 t/s | Gener"],
        [REPLY[1][:38]],
        [REPLY[2][:-25] + "0 (errors), 5 tokens per second"],
    ],
)
def test_no_row_vanishes_without_being_counted(read, damaged):
    result = read(TABLE + damaged)
    assert (result.rows_read, len(result.skipped)) == (1, 1)


def test_a_pocketpal_run_on_an_iphones_gpu(read):
    run = {"model_id": "m", "requested_backend": "GPU ", "status": "OK ", "pp_avg": 9, "tg_avg": 3}
    result = read([json.dumps({"platform": "ios", "runs": [run]})])
    assert rates(result) == [(0, 9), (0, 3)] and result.cells[0].configuration.device == "Metal"


def test_the_list_of_cpu_features_is_no_row(read):
    features = "system_info: CPU : " + "".join(f"FEATURE_{n} = 1 | " for n in range(9))
    result = read([*ON_HTP, features, *REPLY, *HEADER, features, TABLE[2]])
    assert shares(result) == [0.75, 0.75, None] and not result.skipped
