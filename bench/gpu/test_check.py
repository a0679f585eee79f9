"""The machinery of `make gpu-check`."""

import json
import sys

import pytest

from bench.gpu import check as gpu_check
from bench.gpu import report as gpu_report
from bench.gpu.cases import SDPA


def python(code):
    return [sys.executable, "-c", code]


def test_a_stage_fails_if_any_command_does_but_not_for_its_helpers(tmp_path):
    stages = gpu_check.Stages(tmp_path)
    assert stages.run("build", [python("print(1)")], [python("exit(1)")]) == ["1\n"]
    stages.run("tests", [python("pass"), python("exit(1)")])
    assert [record["status"] for record in stages.records.values()] == ["passed", "failed"]


def test_a_stage_past_its_deadline_is_ended(tmp_path, monkeypatch):
    monkeypatch.setitem(gpu_check.DEADLINES, "tests", 0)
    stages = gpu_check.Stages(tmp_path)
    stages.run("tests", [python("import signal; signal.pause()")])
    assert stages.records["tests"]["status"] == "out of time"


def test_a_killed_shard_keeps_its_results_and_their_reasons(tmp_path):
    (tmp_path / "test_made_up.py").write_text(
        "import os, pytest\n"
        "def test_a(): pass\n"
        "def test_b(): raise ValueError('the reason')\n"
        "def test_c(): pytest.skip()\n"
        "def test_d(): os.kill(os.getpid(), 9)\n"
    )
    whole = [*gpu_check.PYTEST, str(tmp_path)]
    first = [*gpu_check.PYTEST, f"{tmp_path}/test_made_up.py::test_a"]
    summary = gpu_check.summarise(gpu_check.Stages(tmp_path).run("tests", [whole, first]))
    ((name, details),) = summary.pop("failed").items()
    assert name.endswith("test_b") and "ValueError: the reason" in details
    assert summary == {"passed": 1, "skipped": 1, "unfinished_shards": 1}


def test_the_report_shows_the_worst_case_and_what_was_not_measured():
    def row(n, contender, seconds):
        timings = {"forward": {"median": seconds / 4}, "training": {"median": seconds}}
        return {"workload": "tree", "n": n, "contender": contender, "bytes": 2**20, **timings}

    rows = [row(8, "triton", 1), row(8, SDPA, 1), row(16, "triton", 8), row(16, SDPA, 4), {"error": "no"}]
    tests = {"passed": 1, "failed": {}, "coref_steps": [{"size": "12 x 768", "n": 16384, "bytes": 7 * 2**30}]}
    text = gpu_report.section({"machine": "made up", "stages": {}, "tests": tests, "rows": rows})
    assert "2.00 x (n = 16), **missed**" in text
    assert "| tree | 16 | 2000.00 / 8000.00 / 1 | not run |" in text
    assert text.count("not measured") == len(gpu_report.TARGETS) - 2 + 1  # and one case of coreference
    assert "7.00 GiB, **missed**" in text


def test_a_rehearsal_cannot_reach_the_docs(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"is_rehearsal": True}))
    with pytest.raises(SystemExit, match="rehearsal"):
        gpu_report.main([str(tmp_path / "run.json")])
