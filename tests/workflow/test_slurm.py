import os
import re
import shutil
import subprocess

import pytest

from tests.workflow.project import ROOT, TAGGED, Project

CLUSTER = str(ROOT / ".ci" / "slurm-local.sh")

pytestmark = pytest.mark.skipif(
    not shutil.which("slurmctld", path=f"{os.defpath}:/usr/sbin") or os.geteuid() != 0,
    reason="needs SLURM, and root to start it",
)


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SLURM_LOCAL_DIR", str(tmp_path_factory.mktemp("slurm")))
    subprocess.run([CLUSTER, "start"], check=True)
    yield [CLUSTER, "exec"]
    subprocess.run([CLUSTER, "stop"], check=True)


def test_the_workflow_completes_on_slurm(finished, cluster, tmp_path):
    project = Project(tmp_path)
    project.run(
        *("--profile", ROOT / "profiles" / "slurm", "--slurm-no-account", "--retries", "0"),
        *("--slurm-init-seconds-before-status-checks", "2", "--seconds-between-status-checks", "2"),
        prefix=[*cluster, "timeout", "-k", "10", "500"],
    )
    assert project.tables() == finished.tables()
    (home,) = tmp_path.glob("results/by-config/*")
    assert [record.name for record in home.glob(".uses-*")] == [".uses-run.json"]
    records = subprocess.check_output(
        [*cluster, "scontrol", "show", "jobs", "--oneliner"], text=True
    )
    requests = {
        (
            re.search(r"Comment=(?:rule_|group_)(\S+?)(?:_wildcards\S*)? ", record)[1],
            "gpu" in re.search(r"TresPerJob=\S+|$", record)[0],
        )
        for record in records.splitlines()
    }
    for record in records.splitlines():
        assert " NumTasks=1 " in record, record
    assert {rule for rule, asks in requests if asks} == set(TAGGED)
    assert {rule.split("_fit")[0] for rule, asks in requests if not asks} == {
        "prepare_dataset",
        "detectors",
    }
