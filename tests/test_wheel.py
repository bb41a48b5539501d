import os
import subprocess
import sys

from support import ROOT, SYNTHETIC, start_process, wait_for_exit


def test_wheel_trains_outside_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT], check=True)
    demo = tmp_path / "site" / "relage" / "experiments" / "experiment" / "demo.yaml"
    demo.write_text(demo.read_text() + "report: {legal_age: 77}\n")  # differs from the checkout's
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    overrides = [*SYNTHETIC, "dar.rounds=0", "hydra.run.dir=run"]
    wait_for_exit(start_process("train", *overrides, cwd=tmp_path, env=environment))
    assert "a legal age of 77" in (tmp_path / "run" / "report.html").read_text()
