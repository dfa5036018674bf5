"""`clustrax fit` and `clustrax predict`."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import clustrax as cx
from clustrax.cli import app
from clustrax.tables import sheet
from customers import GROUPS, HEADER, ROWS, changed, coordinates, text
from workloads import DATA

HOSTILE = ["<script>document.title = 1</script>", "=cmd|calc", "\x1b[31m[red]$x^$"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(text(), "utf-8")


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def result(line):
    return json.loads(run(f"{line} --json").stdout)


def written(path="out.csv"):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def write_hostile():
    rows = changed("city", lambda _, i: HOSTILE[GROUPS[i]])
    Path("in.csv").write_text(
        text([[*HEADER[:3], "<b>$a^$</b>", "=1+1", *HEADER[5:]], *rows]), "utf-8"
    )


@pytest.mark.slow
def test_a_file_alone_gives_explained_clusters_numbered_by_size():
    printed = " ".join(run("fit in.csv --out out.csv").output.split())
    assert "customer_id left out, an identifier --keep" in printed
    assert "Chose k = 3 of 2 to 10, confidence high" in printed
    assert "ARI 1.00" in printed
    assert "0 50 41.7% city = Köln 100% (all 42%); share 0.09" in printed
    expected = [[*row, str(group)] for row, group in zip(ROWS, GROUPS, strict=True)]
    assert written() == [[*HEADER, "cluster"], *expected]


def test_traits_are_means_in_the_files_units_without_the_filled_cells():
    rows = changed("income", lambda cell, i: "?" if i < 20 else cell)
    Path("in.csv").write_text(text([HEADER, *rows, ["Total"]]), "utf-8")
    found, incomes = result("fit in.csv -k 3 --out out.csv"), np.array(ROWS)[20:, 3].astype(float)
    (trait,) = (each for each in found["clusters"][2]["traits"] if each["column"] == "income")
    assert trait["value"] == pytest.approx(incomes[GROUPS[20:] == 2].mean())
    assert trait["overall"] == pytest.approx(incomes.mean())
    assert (found["filled"], found["choice"]) == ({"income": 20}, None)
    assert written()[-1] == ["Total", *[""] * 9]


def test_predict_matches_names_and_reports_what_is_new_or_missing():
    run("fit in.csv -k 3 --model model.cx")
    rows = changed("city", lambda cell, i: "Oslo" if i == 4 else cell)
    header = [name.upper() for name in HEADER]
    Path("new.csv").write_text(
        text([row[:2:-1] for row in [header, *rows]], delimiter=";"), "utf-8"
    )
    found = result("predict model.cx new.csv --out out.csv")
    assert found["unexpected"] == {"CITY": ["Oslo"]}
    assert [int(row[-1]) for row in written()[1:]] == GROUPS.tolist()
    for table in ("in.csv", pd.read_csv("in.csv"), pl.read_csv("in.csv")):
        assert_array_equal(cx.load("model.cx").predict(table), GROUPS)
    Path("new.csv").write_text(text([row[4:] for row in [HEADER, *ROWS]]), "utf-8")
    assert "lacks columns that the model needs: 'income'" in run("predict model.cx new.csv").stderr
    assert b"Zo" not in Path("model.cx").read_bytes()


@pytest.mark.slow
def test_predict_reads_an_ambiguous_mark_at_the_size_it_was_fitted_to():
    rows = [
        [f"{3 * group + 1},{100 + i}", *ROWS[i][6:8], f"{group}", f"{i % 2}"]
        for i, group in enumerate(GROUPS)
    ]
    Path("in.csv").write_text(text([list("abcde"), *rows], delimiter=";"), "utf-8")
    run("fit in.csv -k 3 --decimal , --model model.cx --out out.csv")
    assert_array_equal(cx.load("model.cx").predict("out.csv"), GROUPS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("none.csv", "Cannot read none.csv: No such file"),
        ("in.csv --out ./in.csv", "--out would overwrite the input"),
        ("in.csv --model link.csv", "--model would overwrite the input"),
        ("in.csv --out a.csv --report a.csv", "--report would overwrite the file of --out"),
        ("in.csv --report nowhere/a.html", "Cannot write nowhere/a.html"),
        ("in.csv --out a.xlsx", "must name a .csv"),
        ("in.csv --algorithm kmean", "Did you mean KMeans?"),
        ("in.csv --algorithm NMF", "not an estimator that clusters"),
        ("in.csv --algorithm dbscan -k 3", "leave out -k"),
        ("in.csv --set dept=2", "no parameter 'dept'"),
        ("in.csv -k 3 --set depth=deep", "depth must be a whole number"),
        ("in.csv -k 121", "120 rows, too few for 121"),
        ("in.csv --encoding klingon", "unknown encoding"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(options, message):
    os.link("in.csv", "link.csv")
    failed = run(f"fit {options}")
    assert (failed.exit_code, failed.stderr.count("\n")) == (1, 1)
    assert message in failed.stderr
    assert (sorted(os.listdir()), Path("in.csv").read_text("utf-8")) == (
        ["in.csv", "link.csv"],
        text(),
    )


def test_a_failure_while_writing_leaves_the_old_files(monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device", "model.cx")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(cx, "save", fail)
    assert "No space left" in run("fit in.csv -k 3 --out out.csv --model model.cx").stderr
    assert (sorted(os.listdir()), written()) == (["in.csv", "out.csv"], [["old"]])


def test_the_files_text_stays_text():
    write_hostile()
    printed = run("fit in.csv -k 3 --out out.csv").stdout
    assert "\x1b" not in printed
    assert r"\x1b[31m[red]$x^$" in printed
    header, *rows = written()
    assert (header[4], {row[6] for row in rows}) == (
        "'=1+1",
        {HOSTILE[0], "'=cmd|calc", HOSTILE[2]},
    )


@pytest.mark.slow
def test_a_soft_algorithm_takes_settings_and_writes_memberships():
    run("fit in.csv -k 3 --algorithm fuzzy-c-means --set m=1.5 --out out.parquet --report r.html")
    out = pl.read_parquet("out.parquet")
    degrees = out.select("^membership_.*$").to_numpy()
    X = coordinates()
    centers = (degrees**1.5).T @ X / (degrees**1.5).sum(0)[:, None]
    expected = ((X[:, None] - centers) ** 2).sum(2) ** -2.0
    assert_allclose(degrees, expected / expected.sum(1, keepdims=True), atol=1e-3)
    assert_array_equal(out["cluster"], GROUPS)
    assert 'alt="Overlaps"' in Path("r.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.parquet", "in.npy"])
def test_a_large_file_streams_through(name, monkeypatch):
    X = np.tile(coordinates()[:, :3], (40, 1))
    pl.DataFrame(X).write_parquet("in.parquet")
    np.save("in.npy", X)
    monkeypatch.setattr(sheet, "_HELD", 1)
    monkeypatch.setattr(sheet, "_PART", 3000)
    assert sheet.read(name).is_streamed
    run(f"fit {name} -k 3 --algorithm kmeans --out out.parquet --model model.cx")
    run(f"predict model.cx {name} --out out.csv")
    for out in (pl.read_parquet("out.parquet"), pl.read_csv("out.csv")):
        assert_array_equal(out.to_numpy(), np.c_[X, np.tile(GROUPS, 40)])


@pytest.mark.slow
@pytest.mark.skipif(not DATA.exists(), reason="needs CLUSTRAX_DATA")
def test_a_model_of_adult_places_its_test_file():
    fitted = result(f"fit {DATA}/raw/adult.data.gz -k 2 --label 15 --algorithm kmeans --model a.cx")
    placed = result(f"predict a.cx {DATA}/raw/adult.test.gz --out out.csv")
    assert (placed["rows"], len(written()), placed["unexpected"]) == (16281, 16282, {})
    assert placed["clusters"][0]["share"] == pytest.approx(fitted["clusters"][0]["share"], abs=0.02)


@pytest.mark.slow
def test_the_report_in_a_browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    write_hostile()
    run("fit in.csv --report report.html")
    with sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("report.html").resolve().as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.title() == "Clusters in in.csv"
        drawn = page.eval_on_selector_all(
            "img", "all => all.filter(i => i.naturalWidth).map(i => i.alt)"
        )
        assert drawn == ["Clusters", "Silhouette", "Elbow", "Convergence"]
        assert page.locator("#clusters tbody tr").count() == 3
        assert HOSTILE[0] in page.inner_text("#profiles")
        assert "<b>$a^$</b>" in page.inner_text("#columns")
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def command(*words, **environment):
    return subprocess.run(
        [sys.executable, *words], env=os.environ | environment, capture_output=True, text=True
    )


def test_help_imports_no_jax_and_a_bad_option_gets_one_line(tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path)}
    shown = command("-X", "importtime", "-m", "clustrax", "fit", "--help", **cache)
    assert "--algorithm" in shown.stdout
    assert " jax\n" not in shown.stderr
    assert " typer\n" in shown.stderr
    failed = command("-m", "clustrax", "fit", "in.csv", "-k", "many", **cache)
    assert (failed.returncode, failed.stderr.count("\n")) == (2, 1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names the cache folder as Linux does")
def test_a_second_run_on_a_similar_file_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    Path("next.csv").write_text(text([HEADER, *ROWS[7:]]), "utf-8")
    folder, programs = tmp_path / "clustrax/compiled", []
    for name in ("in.csv", "next.csv"):
        done = command("-m", "clustrax", "fit", name, XDG_CACHE_HOME=str(tmp_path))
        assert (done.returncode, done.stderr) == (0, "")
        programs.append(sorted(folder.glob("*-cache")))
    assert programs[0] == programs[1] != []
    assert folder.stat().st_mode & 0o777 == 0o700
