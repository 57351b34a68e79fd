"""The distribution works as users get it: built, installed, and run outside the checkout."""

import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import requests

from harness import ROOT
from harness.deployment import Deployment
from harness.processes import wait_until

pytestmark = pytest.mark.slow

PACKAGES = {"haustra", "haustra_dicom", "haustra_migrations", "haustra_server", "haustra_workers"}


def install(requirement, folder):
    """Install into a new environment that borrows this one's dependencies, but not its Haustra."""
    venv.create(folder)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, requirement], check=True)
    # A folder named in a .pth file is searched, but its own .pth files are not read.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert {path.name for path in site.glob("*/") if path.suffix != ".dist-info"} == PACKAGES
    return folder / "bin" / "haustra"


def test_the_demo_runs_from_a_wheel_built_from_the_sdist(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    program = install(next(tmp_path.glob("*.whl")), tmp_path / "environment")
    with Deployment(tmp_path, program) as deployment:
        demo = deployment.spawn("demo", "--data", tmp_path / "data", "--patients", 1)

        def link():
            assert demo.poll() is None, deployment.log
            return re.search(r"http://\S+/login/\S+", deployment.log)

        assert "DEMO-001" in requests.Session().get(wait_until(link, "a link", 600)[0]).text

        def stills(exam):
            return deployment.get("/instances", study=exam["study_instance_uid"]).json()["items"]

        last, *earlier = map(stills, deployment.get("/studies").json()["items"])
        for site, still in enumerate(last):
            answer = deployment.get(f"/instances/{still['sop_instance_uid']}/frames/1/similar")
            found = {result["sop_instance_uid"] for result in answer.json()["results"]}
            assert found == {exam[site]["sop_instance_uid"] for exam in earlier}


def test_an_install_from_a_git_url_runs(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    program = install(f"git+{ROOT.as_uri()}", tmp_path / "environment")
    with Deployment(tmp_path, program) as deployment:
        assert deployment.token("admin").startswith("hst_")
