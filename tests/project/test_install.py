"""The built wheel is complete: it runs the main job away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


def test_the_wheel_runs_the_main_job_with_its_own_presets(tmp_path):
    wheel = next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"]))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    for folder, inside in (("pdn", ""), ("boards", "pdn/"), ("workloads", "pdn/")):
        for path in (ROOT / folder).rglob("*.*"):
            if "__pycache__" not in path.parts:
                assert (site / f"{inside}{path.relative_to(ROOT)}").exists()

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert python("-c", "import pdn.spec; print(pdn.spec.PRESETS)").stdout.strip() == str(
        site / "pdn"
    )
    run = python("-m", "pdn", "signoff", "gpu-700w", "llama3-70b-chat", "--json", "--report=r.html")
    assert json.loads(run.stdout)["verdict"] == "pass"
    assert "Compiling" in run.stderr
    assert (tmp_path / "r.html").exists()
