"""What the benchmark scripts share."""

import math
import subprocess
import sys

import common
import llama_tools
import pytest


@pytest.mark.parametrize(
    ("is_short", "value", "printed"),
    [
        (False, 1.5, "met  ratio: 1.5 (target: at least 1 and at most 2)\n"),
        (False, 0.5, "MISS ratio: 0.5 (target: at least 1 and at most 2)\n"),
        (False, 2.5, "MISS ratio: 2.5 (target: at least 1 and at most 2)\n"),
        (True, 1.5, "short ratio: 1.5 (meaningless for the target of at least 1 and at most 2)\n"),
        (True, 2.5, "short ratio: 2.5 (meaningless for the target of at least 1 and at most 2)\n"),
    ],
)
def test_only_a_full_run_says_whether_a_target_is_met(is_short, value, printed, monkeypatch, capsys):
    monkeypatch.setattr(common, "SHORT", is_short)
    common.verdict("ratio", value, least=1, most=2)
    assert capsys.readouterr().out == printed


def test_a_figure_that_is_not_a_number_stops_even_a_short_run(monkeypatch):
    monkeypatch.setattr(common, "SHORT", True)
    with pytest.raises(ValueError, match="not a measurement"):
        common.verdict("ratio", math.nan, least=1)


def test_a_command_that_fails_is_never_timed_as_a_success():
    exits_with_1, crashes = [sys.executable, "-c", "exit(1)"], [sys.executable, "-c", "1 / 0"]
    assert common.run(exits_with_1, statuses=(0, 1)).status == 1
    with pytest.raises(RuntimeError, match="exited with 1"):
        common.run(exits_with_1)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        common.run(crashes, statuses=(0, 1))


def test_the_command_line_chooses_parts_and_refuses_an_unknown_one(capsys):
    parser = common.argument_parser("A script.", parts=[min, max])
    assert parser.parse_args(["--short"]).parts == [min, max]
    assert parser.parse_args(["max", "--short"]).parts == [max]
    with pytest.raises(SystemExit):
        parser.parse_args(["mean"])
    assert "there is no part 'mean'. Choose from min, max." in capsys.readouterr().err


def test_a_tool_that_lacks_a_source_file_fails_to_link(monkeypatch, capfd):
    monkeypatch.setitem(llama_tools.TOOLS, "only-main", [llama_tools.Unit("tools/llama-bench/main.cpp")])
    with pytest.raises(subprocess.CalledProcessError):
        llama_tools.compiled_tool("only-main")
    assert "llama_bench(int, char**)" in capfd.readouterr().err
