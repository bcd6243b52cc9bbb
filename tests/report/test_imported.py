"""What the report and the terminal say about imported runs."""

import json
import re

import pytest
from support import edgeproof, shared

from edgeproof import import_results
from edgeproof.report import imported_section
from edgeproof.report.document import Figure
from edgeproof.results.study import StudyResult
from edgeproof.verdicts.study import Study

ON_CUDA = """\
load_tensors:   CPU_Mapped model buffer size =   100.00 MiB
load_tensors:        CUDA0 model buffer size =   900.00 MiB
| model | backend | ngl | test | t/s |
| m | CUDA | 99 | pp64 | 900 |
| m | CUDA | 99 | tg8 | 90 |
| m | CUDA |  0 | pp64 | 300 |
| m | CUDA |  0 | tg8 | 10 |
| m | CUDA |
"""


def study_of(path, text=None):
    if text:
        path.write_text(text)
    return Study(StudyResult(results=[import_results(path)], title="", claims=[], accept={}, missing=[]))


def phone_runs(*runs):
    """Each run is (model, percent of the weights on the HTP, prefill's speed relative to the CPU's)."""
    listed = []
    for model, percent, ratio in runs:
        buffers = {"memory_buffers": {"weights_mib": {"CPU": 100 - percent, "HTP0-REPACK": percent}}}
        on_cpu = {"model_id": model, "quant": "q4_0", "requested_backend": "cpu", "pp_avg": 100, "tg_avg": 10}
        changes = {"requested_backend": "hexagon", "pp_avg": 100 * ratio, "tg_avg": 8, "log_signals": buffers}
        listed += [on_cpu, on_cpu | changes]
    return json.dumps({"bench": {"pp": 64, "tg": 8}, "runs": listed})


def test_a_lower_bound_under_a_half_stays_in_the_range_and_next_to_nothing_does_not(tmp_path):
    runs = phone_runs(("most", 80, 2), ("some", 30.9, 0.5), ("little", 10, 1.5), ("none", 1, 9))
    (part,) = imported_section.htp_parts(study_of(tmp_path / "a.json", runs))
    assert "1 had at least half of the weights on it, and 2 had at least 10% to 30%." in part.answer
    assert "leaves out 1 with under 5%" in part.answer
    assert "prefill ran at 0.50× to 2.00× in 3 comparisons, with a median of 1.50×" in part.answer
    assert "prefill where it won, in 2 of 3 comparisons, and shows no clear gain in decode" in part.answer
    assert not re.search(r"[(\[]\d", part.answer)
    prefill = next(block for block in part.blocks if isinstance(block, Figure))
    assert all(f">{text}<" in prefill.svg for text in ("2.0", ".50*", "1.5*", "9.0†"))
    table = part.tables()[0].frame
    assert dict(zip(table["ratio"], table["decision"], strict=True))[9].startswith("cannot tell")


@pytest.mark.parametrize(
    ("percent", "decision"), [(30, "HTP is worth trying for prefill"), (1, "no result for HTP")]
)
def test_only_next_to_nothing_on_the_device_gives_no_result(tmp_path, percent, decision):
    (part,) = imported_section.htp_parts(study_of(tmp_path / "a.json", phone_runs(("m", percent, 1.4))))
    assert decision in part.answer and ("no result" in part.answer) == (percent == 1)


def test_the_real_runs_of_a_phone():
    (part,) = imported_section.htp_parts(study_of(shared("pocketpal-poco-myron.json")))
    assert "prefill ran at 0.45× to" in part.answer and "in 31 comparisons" in part.answer


def test_a_rate_that_a_gpu_may_have_helped_is_not_the_cpus(tmp_path):
    (part,) = imported_section.section(study_of(tmp_path / "a.md", ON_CUDA)).parts
    assert "decode ran at 9.00×" in part.answer and "3.00" not in part.answer and "-dev none" in part.answer
    assert [block.title for block in part.blocks if isinstance(block, Figure)] == [
        "CUDA against CPU: decode, depth 0"
    ]
    assert list(part.tables()[0].frame["compared with"]) == ["CPU or CUDA, f16 KV", "CPU, f16 KV"]
    shown = edgeproof("import", tmp_path / "a.md").stdout
    assert re.search(r"CPU or CUDA, .* 300.0 +unknown", shown) and "Of 5 rows, 4 read and 1 skipped" in shown

    only_prefill = re.sub(r".*tg8.*\n", "", ON_CUDA)
    (part,) = imported_section.section(study_of(tmp_path / "a.md", only_prefill)).parts
    assert "CUDA cannot be compared" in part.answer and "×" not in part.answer


def test_a_comparison_of_kv_types_ends_in_a_decision(tmp_path):
    table = "| model | backend | type_k | type_v | test | t/s |\n" + "".join(
        f"| m | CPU | {kv} | {kv} | {test} | {rate} |\n"
        for kv, test, rate in [
            ("f16", "pp8", 50),
            ("q8_0", "pp8", 51),
            ("f16", "tg8", 10),
            ("q8_0", "tg8", 12),
        ]
    )
    section = imported_section.section(study_of(tmp_path / "a.md", table))
    assert "q8_0 KV shows no clear gain in prefill, and is worth trying for decode" in section.answer
    assert list(section.tables()[0].frame["decision"]) == ["too close to tell", "worth trying"]
