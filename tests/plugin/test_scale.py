import json
import shutil
import socket
import subprocess
import sys

import pytest

from pytest_decodeaudit.commands.main import main
from tests.plugin.projects import ADAPTERS, RETURNS, tiny_config

pytest.importorskip("xdist")


def results(report):
    return {name: report[name] for name in ("verdict", "findings", "measurements", "tests")}


def test_two_workers_give_the_same_findings(project, cold_start):
    project.write(ADAPTERS, RETURNS.format(limit=-0.5))
    assert project.run("-n", "2", "--audit-gate", fresh=True).ret == 1
    parallel = project.report
    project.run("--audit-gate")
    assert results(parallel) == results(project.report)
    # In this process, the modules of other tests count among the sources.
    assert parallel["run"].pop("sources").items() <= project.report["run"].pop("sources").items()
    assert parallel["run"] == project.report["run"]
    assert set(project.verdicts()) == {"PASS", "FAIL"}


def test_a_lost_worker_blocks(project):
    project.write(
        "",
        """
        def test_good(audit):
            audit.at_least(1, 0)
        def test_dies(audit):
            import os
            audit.at_least(1, 0)
            os._exit(0)
    """,
    )
    assert project.run("-n", "2", "--audit-gate", fresh=True).ret == 1
    assert "Its worker crashed" in project.blockers()


def test_each_worker_gets_one_gpu(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    project.write(
        ADAPTERS,
        """
        def test_gpu(audit):
            import os
            audit.holds(True, os.environ["CUDA_VISIBLE_DEVICES"])
    """,
    ).run("-n", "2", "--dist", "each", fresh=True)
    assert sorted(finding["message"] for finding in project.report["findings"]) == ["4", "7"]


def test_workers_behind_a_gateway(project):
    project.write(ADAPTERS, RETURNS.format(limit=-9))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            server.stdout.readline()  # it prints once it listens
            gateway = f"id=host//socket={address}//chdir={project.path}"
            result = project.run(
                "--px",
                gateway,
                "--tx",
                "2*popen//via=host",
                "--dist",
                "load",
                "--audit-gate",
                fresh=True,
            )
        finally:
            server.kill()
    result.assert_outcomes(passed=16)
    assert project.report["approved"]


def shards(project, count, *flags):
    for index in range(1, count + 1):
        shutil.rmtree(project.path / "traces", ignore_errors=True)
        project.run(f"--audit-shard={index}/{count}", f"--audit-report=s{index}.json", *flags)
        assert project.report["verdict"] != "PASS"
    return [f"s{index}.json" for index in range(1, count + 1)]


def test_merged_shards_equal_one_run(project, tiny_model):
    (project.path / "prompts.txt").write_text("a\nb\nc\n")
    project.write(
        tiny_config(tiny_model, 'required = ["task=text", "model=base"]'),
        """
        @pytest.mark.decodeaudit(models="base")
        def test_rate(audit, audit_samples, audit_decoder):
            audit.at_most(audit_samples.rate(matches("[a-f]"), audit_decoder), 0.9)
    """,
    ).run("--audit-gate")
    single = project.report
    assert main(["merge", *shards(project, 4), "--report", "all.json"]) == 0
    merged = json.loads((project.path / "all.json").read_text())
    assert merged["approved"]
    for ours, theirs in zip(merged["findings"], single["findings"], strict=True):
        assert (ours["verdict"], ours["rate"]["events"]) == (
            theirs["verdict"],
            theirs["rate"]["events"],
        )
        assert ours["upper"] == pytest.approx(theirs["upper"], rel=1e-5)


def test_merging_refuses_missing_repeated_and_mismatched_shards(project, capsys):
    project.write(ADAPTERS, RETURNS.format(limit=-0.5))
    first, second = shards(project, 2)
    assert main(["merge", first, second]) == 1

    def refusal(*reports):
        capsys.readouterr()
        assert main(["merge", *reports]) == 2
        return capsys.readouterr().err

    assert "Shard 2 of 2 is missing" in refusal(first)
    assert "Shard 1 is repeated" in refusal(first, first, second)
    project.run("--audit-shard=2/2", "-k", "service")
    assert "selection of tests" in refusal(first, "report.json")
    project.write(ADAPTERS.replace('"first"', '"uniform"')).run("--audit-shard=2/2")
    assert "configuration" in refusal(first, "report.json")


def test_shards_of_different_weights_do_not_merge(project, tmp_path, capsys):
    from tests import tiny

    for index in (1, 2):
        project.write(tiny_config(tiny.build(tmp_path / "m", seed=index)), RETURNS.format(limit=-9))
        assert (
            project.run(
                f"--audit-shard={index}/2",
                f"--audit-report=s{index}.json",
                "-k",
                "base",
                "--audit-gate",
            ).ret
            == 1
        )
    assert main(["merge", "s1.json", "s2.json"]) == 2
    assert "different weights or data for base, service" in capsys.readouterr().err
