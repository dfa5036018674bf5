import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import clustrax as cx
from clustrax.engine import lanes
from clustrax_plugins import (
    Given,
    KMeansParallel,
    KMeansPP,
    Lloyd,
    MaxIter,
    Mean,
    Standardize,
)
from pieces import Soft
from reference import blobs, lloyd

slow = pytest.mark.slow
X, TRUTH = blobs(3001, 3, 4, spread=3)


def assert_same(a, b):
    assert_array_equal(a.labels, b.labels)
    assert_allclose(a.centers, b.centers, atol=1e-9)
    assert a.cost == pytest.approx(b.cost, rel=1e-9)


@pytest.mark.parametrize(
    "mode",
    [pytest.param("one program", marks=slow), "stepwise", pytest.param("accelerator", marks=slow)],
    indirect=True,
)
def test_four_devices_give_numpys_result(mode, compiles):
    weights = np.random.default_rng(0).integers(3, size=3000)
    centers, labels = lloyd(X[:3000], X[:4] + 1, 5, weights)
    mesh = jax.make_mesh((2, 2), ("a", "b"))
    with jax.enable_x64():
        placed = jax.device_put(X[:3000], NamedSharding(mesh, PartitionSpec(("a", "b"))))
    for table in (cx.Sharded(X[:3000], mesh), placed):
        model = cx.fit(cx.Chain(Given(X[:4] + 1), Lloyd(MaxIter(5))), table, sample_weight=weights)
        assert_allclose(model.centers, centers)
        assert_array_equal(model.labels, labels)
        assert_array_equal(model.predict(table), labels)
    compiles.clear()
    cx.fit(cx.Chain(Given(X[:4]), Lloyd(MaxIter(3))), cx.Sharded(X[:2900]), key=1)
    assert compiles == []


@slow
@pytest.mark.parametrize("kind", [cx.PenaltyKMeans, cx.FuzzyCMeans, cx.OverlappingKMeans])
def test_an_estimator_reaches_its_single_device_result(kind):
    one, four = (kind(4, n_init=2, random_state=0).fit(table) for table in (X, cx.Sharded(X)))
    assert_same(four.model_, one.model_)


@slow
def test_a_large_table_is_seeded_in_rounds_and_its_rows_never_gathered(monkeypatch, tmp_path):
    table, _ = blobs(40_000, 12, 30, spread=2)

    def algorithm(init):
        return cx.Algorithm(
            transform=Standardize(), init=init(30), assign=Soft(), update=Mean(), stop=MaxIter(2)
        )

    programs, measure = [], lanes._measure_lane

    def spy(*args):
        programs.append(measure.lower(*args).compile().as_text())
        return measure(*args)

    whole = cx.fit(algorithm(KMeansParallel), table)
    monkeypatch.setattr(lanes, "_measure_lane", spy)
    with cx.checkpoint(tmp_path):  # Makes the fit stepwise.
        assert_same(cx.fit(algorithm(KMeansPP), cx.Sharded(table)), whole)
    assert len(programs) == 4 + 3
    assert all("all-reduce" in text and "all-gather" not in text for text in programs)


def test_a_piece_that_needs_all_rows_says_so():
    with pytest.raises(TypeError, match="DBSCAN needs all rows"):
        cx.DBSCAN().fit(cx.Sharded(X))
    with pytest.raises(TypeError, match="list of JAX devices"):
        cx.Sharded(X, ["cpu"])


def launch(task):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = Path(__file__).with_name("process.py")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [subprocess.Popen([sys.executable, script, address, n, task], **pipes) for n in "01"]


def finish(processes):
    try:
        with ThreadPoolExecutor() as pool:  # One that waits to print holds up the other.
            return list(pool.map(lambda process: process.communicate(timeout=200), processes))
    finally:
        for process in processes:
            process.kill()


@slow
def test_two_processes_give_the_single_device_result():
    outputs = finish(processes := launch("fit"))
    assert [process.returncode for process in processes] == [0, 0], outputs
    first, second = (json.loads(out.splitlines()[-1]) for out, _ in outputs)
    table, _ = blobs(40_000, 12, 30, spread=2)
    whole = cx.KMeans(30, init="k-means||", random_state=0).fit(table)
    assert first["centers"] == second["centers"]
    assert_allclose(first["centers"], whole.cluster_centers_, atol=1e-9)
    assert_array_equal(first["labels"] + second["labels"], whole.labels_)
    assert_allclose(second["alone"], cx.KMeans(30, random_state=0).fit(table).cluster_centers_)
    batch = cx.fit_batch(cx.Chain(KMeansPP(5), Lloyd()), table[:200], restarts=6)
    assert first["costs"] == second["costs"] == pytest.approx(batch.costs.tolist())
    assert first["errors"][0] == "Process 1 refused its input; see its error."
    assert "NaN at row 7" in second["errors"][0]
    assert "must call `fit` alike" in first["errors"][1]
    assert "same columns, in the same order" in first["errors"][2]


@slow
def test_if_a_process_dies_the_other_ends_with_an_error():
    (out, _), _ = finish(processes := launch("die"))
    assert [process.returncode != 0 for process in processes] == [True, True]
    assert "iterating" in out
    assert "finished" not in out
