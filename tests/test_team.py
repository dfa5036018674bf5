"""Lanes that run as one program, beside lanes that the host starts."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal

import clustrax as cx
import reference
from clustrax import layout
from clustrax.engine import devices, team
from clustrax_plugins import Given, KMeansPP, Lloyd, MaxIter, Mean, Nearest, NoChange

X, _ = reference.blobs(7001, 10, 6, spread=0.6)
WORK = cx.kernels.CPU.work(7168, 10, 6)


@pytest.fixture(params=["one call", "bursts"])
def calls(request, monkeypatch):
    """An entry for each time that arrays go to the team, of two or three lanes."""
    found, share = [], team.share
    work = WORK + 1 if request.param == "one call" else 1
    monkeypatch.setattr(devices, "CPU", dataclasses.replace(cx.kernels.CPU, stepwise_work=work))
    monkeypatch.setattr(layout, "cores", lambda: 3)
    monkeypatch.setattr(layout, "_SHORTEST_BURST", 3)
    monkeypatch.setattr(layout, "_LONGEST_BURST", 3)
    monkeypatch.setattr(team, "share", lambda *args: found.append(args) or share(*args))
    return found


def assert_follows_numpy(model, start):
    centers, labels = reference.lloyd(X, start, model.iterations)
    assert_array_equal(model.labels, labels)
    assert_allclose(model.centers, centers, atol=1e-10)
    assert model.iterations > 6


def test_a_team_follows_numpy(calls):
    model = cx.fit(cx.Chain(Given(X[:6]), Lloyd(NoChange())), X)
    assert_follows_numpy(model, X[:6])
    assert len(calls) == 1
    assert all(a.flags.writeable for a in jax.tree.leaves(model) if isinstance(a, np.ndarray))


def test_a_team_refills_an_empty_cluster(calls):
    start = np.vstack([X[:5], X[5] + 100])
    model = cx.fit(cx.Chain(Given(start), Lloyd(NoChange())), X)
    expected = sklearn.cluster.KMeans(6, init=start, tol=0).fit(X)
    assert_array_equal(model.labels, expected.labels_)
    assert_allclose(model.centers, expected.cluster_centers_, atol=1e-10)


def test_the_host_gets_what_a_team_does(calls, monkeypatch):
    algorithm = cx.Chain(KMeansPP(6), Lloyd(NoChange()))
    expected = cx.fit(algorithm, X)
    calls.clear()
    monkeypatch.setattr(layout, "_TEAM_VALUES", 0)
    model = cx.fit(algorithm, X)
    assert not calls
    assert_array_equal(model.labels, expected.labels)
    assert_allclose(model.history, expected.history, rtol=1e-12)


@pytest.mark.parametrize("calls", ["bursts"], indirect=True)
@pytest.mark.parametrize(("columns", "teams"), [(47, 1), (48, 0)])
def test_any_pieces_on_long_rows_are_left_to_the_host(calls, columns, teams):
    table, _ = reference.blobs(2048, columns, 2)
    loop = cx.Iterate(Nearest(), Mean(), MaxIter(1))
    cx.fit(cx.Chain(Given(table[:2]), loop), table, shortcuts=False)
    assert len(calls) == teams


def test_fits_on_several_threads_share_out_teams(calls, monkeypatch):
    monkeypatch.setattr(team, "cores", lambda: 6)
    algorithm = cx.Chain(Given(X[:6]), Lloyd(NoChange()))
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(lambda _: cx.fit(algorithm, X), range(12)):
            assert_follows_numpy(model, X[:6])
    assert 2 <= len({mesh.devices[0] for mesh, _ in calls}) <= 3


def test_a_loop_may_run_within_an_update(calls):
    class Nested(Mean):
        def apply(self, data, centers, stats, state):
            return cx.run(Lloyd(MaxIter(4)), data, cx.Fit.at(centers), None).centers, state

    model = cx.fit(cx.Chain(Given(X[:6]), cx.Iterate(Nearest(), Nested(), MaxIter(2))), X)
    assert_allclose(model.centers, reference.lloyd(X, X[:6], 8)[0], atol=1e-10)


def test_a_callback_runs_once_an_iteration(calls):
    heard = []

    class Telling(cx.Stop):
        def __call__(self, data, old, new):
            jax.debug.callback(lambda i: heard.append(int(i)), new.iterations)
            return new.iterations >= 4

    cx.fit(cx.Chain(Given(X[:6]), Lloyd(Telling())), X)
    jax.effects_barrier()
    assert sorted(heard) == [1, 2, 3, 4]


def test_an_error_in_one_lane_is_raised(calls):
    class Picky(Nearest):
        def member(self, tile):
            return eqx.error_if(tile.nearest, (tile.numbers == 7000).any(), "Not this row")

    with pytest.raises(Exception, match="Not this row"):
        cx.fit(cx.Chain(Given(X[:6]), cx.Iterate(Picky(), Mean(), MaxIter(2))), X)


def test_a_piece_may_hold_keys_and_close_over_arrays(calls):
    offsets = jnp.zeros((6, 10))

    class Keyed(Mean):
        key: jax.Array

        def start(self, centers):
            return centers, self.key

        def apply(self, data, centers, stats, key):
            centers, _ = Mean().apply(data, centers, stats, None)
            return centers._replace(points=centers.points + offsets), jax.random.split(key)[0]

    loop = cx.Iterate(Nearest(), Keyed(jax.random.key(0)), NoChange())
    assert_follows_numpy(cx.fit(cx.Chain(Given(X[:6]), loop), X, key=jax.random.key(1)), X[:6])


def test_a_team_ignores_the_callers_mesh(calls):
    with jax.set_mesh(jax.sharding.Mesh(np.array(jax.devices("cpu")), ("batch",))):
        model = cx.fit(cx.Chain(Given(X[:6]), Lloyd(NoChange())), X)
        assert_array_equal(model.predict(X), model.labels)
        assert jax.sharding.get_mesh().axis_names == ("batch",)
    assert_follows_numpy(model, X[:6])


def test_a_team_fits_constants_under_grad(calls):
    algorithm = cx.Chain(Given(X[:6]), Lloyd(NoChange()))
    slope = jax.grad(lambda a: a * cx.fit(algorithm, X).cost)(1.0)
    assert slope == pytest.approx(cx.fit(algorithm, X).cost)
    assert len(calls) == 2


def test_a_team_keeps_sums_from_ynnpack(monkeypatch):
    programs, jit = [], jax.jit

    def squares(x, _):
        return ((x[:3] - x[:, None]) ** 2).sum(2), None

    def spy(fn, **options):
        programs.append(jit(fn, **options))
        return programs[-1]

    monkeypatch.setattr(jax, "jit", spy)
    team.program(squares)
    with team.of(2) as mesh:
        x = team.share(mesh, np.ones((256, 192), "f4"))
        assert "__ynn_fusion" not in programs[0].lower(mesh, x, None).compile().as_text()
    assert "__ynn_fusion" in jit(squares).lower(np.ones((256, 192), "f4"), None).compile().as_text()


def test_a_team_reads_the_rows_where_they_are():
    rows = jnp.ones(2**16)
    with team.of(2) as mesh:
        shards = team.share(mesh, rows).addressable_shards
    assert [s.data.unsafe_buffer_pointer() for s in shards] == [rows.unsafe_buffer_pointer()] * 2
    assert len(jax.devices("cpu")) == 4
