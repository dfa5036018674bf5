"""The package and a third party's plugin, as users get them, run outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from customers import text

ROOT = Path(__file__).parents[1]
PLUGIN = ROOT / "examples/clustrax-possibilistic"
BATCH = """
import clustrax as cx
from clustrax_plugins import KMeansPP, MaxIter, Mean
assign = cx.plugins().pieces["Typicality"]()
algorithm = cx.Algorithm(init=KMeansPP(3), assign=assign, update=Mean(), stop=MaxIter(9))
batch = cx.fit_batch(algorithm, cx.testing.table(), restarts=4)
print(batch.labels.shape, type(cx.load("model.cx").model.rule.fit.assign).__name__)
"""


def run(*command, cwd):
    environment = (
        os.environ | {"XDG_CACHE_HOME": str(cwd)} if "clustrax" in str(command[0]) else None
    )
    return subprocess.run(
        command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def install(*sources, cwd):
    run(sys.executable, "-m", "venv", "venv", cwd=cwd)
    run("venv/bin/pip", "install", *sources, cwd=cwd)


def test_the_example_plugin_is_short_and_uses_public_names():
    source = (PLUGIN / "clustrax_possibilistic.py").read_text("utf-8")
    assert len(source.splitlines()) < 80
    assert "from clustrax." not in source
    assert "clustrax_plugins." not in source


@pytest.mark.slow
def test_a_plugin_installed_beside_the_wheel_works_everywhere(tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("clustrax-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (archive.read(name) for name in archive.namelist() if "METADATA" in name)
    assert b"jax[cuda13]; extra == 'cuda'" in metadata
    assert b"jax[tpu]; extra == 'tpu'" in metadata
    install(wheel, PLUGIN, "pytest", cwd=tmp_path)

    assert "Typicality" in run("venv/bin/clustrax", "plugins", cwd=tmp_path)
    (tmp_path / "in.csv").write_text(text(), "utf-8")
    options = "in.csv -k 3 --algorithm PossibilisticCMeans --set reach=0.2 --json"
    options += " --out out.csv --model model.cx --report report.html"
    found = json.loads(run("venv/bin/clustrax", "fit", *options.split(), cwd=tmp_path))
    assert (found["agreement"]["ari"], found["parameters"]["reach"]) == (1, 0.2)
    assert "membership_2" in (tmp_path / "out.csv").read_text("utf-8")
    assert run("venv/bin/python", "-c", BATCH, cwd=tmp_path) == "(4, 200) Typicality\n"
    assert "2 passed" in run("venv/bin/pytest", "-p", "no:cacheprovider", PLUGIN, cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_it_installs_from_a_git_url(tmp_path):
    install(f"git+{ROOT.as_uri()}", cwd=tmp_path)
    script = "import clustrax; print(clustrax.KMeans(2).fit([[0], [2], [10]]).inertia_)"
    assert run("venv/bin/python", "-c", script, cwd=tmp_path) == "2.0\n"
