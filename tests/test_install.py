"""The package as users get it, run outside the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    (built,) = folder.glob("clustrax-*.whl")
    with zipfile.ZipFile(built) as archive:
        (metadata,) = (archive.read(name) for name in archive.namelist() if "METADATA" in name)
    assert b"jax[cuda13]; extra == 'cuda'" in metadata
    assert b"jax[tpu]; extra == 'tpu'" in metadata
    return built


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_package_runs(source, tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", source(tmp_path), cwd=tmp_path)
    assert "KMeansPP" in run("venv/bin/clustrax", "plugins", cwd=tmp_path)
    script = "import clustrax; print(clustrax.KMeans(2).fit([[0], [2], [10]]).inertia_)"
    assert run("venv/bin/python", "-c", script, cwd=tmp_path) == "2.0\n"
