import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if SNIPPET.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_a_pages_snippets_run(page):
    exec("\n".join(SNIPPET.findall(page.read_text("utf-8"))), {"__name__": page.stem})


@pytest.mark.slow
def test_the_demo_draws_two_pictures_and_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["demo.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "ARI 0.90" in printed
    assert "gave 3 clusters" in (tmp_path / "report.html").read_text("utf-8")
    for name in ("photo.png", "table.png"):
        assert str(tmp_path.resolve() / name) in printed
        with Image.open(tmp_path / name) as picture:
            assert picture.convert("L").entropy() > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "name", "figures", "expected"),
    [
        ("penalty_kmeans", "wine", 1, "| 0.840 / "),  # The ARI of the NumPy reference.
        ("khm_iokm", "iris", 3, "1.31 / 5.5 / 0.78"),
        ("improved_fcm", "wine", 1, "| wine, 3 | 2, 4, 13 | 3 |"),
        ("mcf_density_peaks", "moons", 1, "| moons | 2 / 2 | 1.00 |"),
        ("breathing_kmeans", "iris", 0, "/ 3 |"),
        (
            "hybrids",
            "digits",
            0,
            "| 0.824 | MCFDensityPeaks 0.809, AgglomerativeClustering 0.777 |",
        ),
    ],
)
def test_a_papers_example_prints_its_table(script, name, figures, expected, tmp_path):
    options = ["--only", name, "--runs", "3", "--out", tmp_path]
    command = [sys.executable, ROOT / f"examples/{script}.py", *options]
    assert expected in subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert len(list(tmp_path.glob("*.png"))) == figures


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_readmes_picture_is_drawn(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/gallery.py", tmp_path / "a.png"], check=True)
    with (
        Image.open(tmp_path / "a.png") as new,
        Image.open(ROOT / "docs/pictures/clusters.png") as old,
    ):
        assert new.size == old.size


@pytest.mark.slow
def test_an_encoder_learns_through_a_clustering(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_encoder.py", "--steps", "150"])
    runpy.run_path(str(ROOT / "examples/train_encoder.py"), run_name="__main__")
    before, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert before < 0.5 < 0.8 < after
