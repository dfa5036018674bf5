import json
import pickle

import equinox as eqx
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import clustrax as cx
import clustrax_plugins as p
from clustrax import storage
from customers import GROUPS, text
from pieces import Soft
from reference import blobs
from saved import FOLDER, answers

X, _ = blobs(200, 3, 4)
FILES = sorted(FOLDER.glob("*.cx"))


@pytest.fixture
def path(tmp_path):
    cx.save(cx.KMeans(4, random_state=0).fit(X), path := tmp_path / "model.cx")
    return path


def rewrite(path, change=lambda description: description, **metadata):
    """As another writer would: with a checksum that matches."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | metadata
    arrays, description = safetensors.numpy.load_file(path), change(metadata["description"])
    metadata |= {"description": description, "sha256": storage._checksum(description, arrays)}
    safetensors.numpy.save_file(arrays, path, metadata)


def test_an_estimator_comes_back_whole(path):
    loaded, kmeans = cx.load(path), cx.KMeans(4, random_state=0).fit(X)
    assert eqx.tree_equal(vars(loaded), vars(kmeans), typematch=True)
    assert_array_equal(loaded.predict(X), kmeans.labels_)


def test_an_algorithm_comes_back(tmp_path):
    loop = cx.Iterate(
        p.Suppress(p.Fuzzy(1.5)), p.Mean(), p.Plateau(1e-3, p.xie_beni) | p.MaxIter(9)
    )
    steps = cx.Chain(
        p.KMeansPP(3), loop, cx.Improve(cx.BestOf([loop, p.Lloyd()]), when=p.SplitTest())
    )
    algorithm = cx.Algorithm(transform=p.Factorize(2), init=steps, fuse=p.MCF())
    cx.save(algorithm, tmp_path / "a.cx")
    assert eqx.tree_equal(cx.load(tmp_path / "a.cx"), algorithm, typematch=True)


def test_there_is_a_file_of_each_version_with_every_estimator():
    assert [file.name for file in FILES] == [f"version-{i + 1}.cx" for i in range(storage.VERSION)]
    kinds = {name for name, piece in cx.plugins().pieces.items() if hasattr(piece, "get_params")}
    assert kinds & set(p.__all__) <= set(cx.load(FILES[-1])["models"])


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_released_file_still_predicts_and_learns(file, tmp_path):
    content = cx.load(file)
    for name, model in content["models"].items():
        pairs = zip(answers(model, content["new"]), content["expected"][name], strict=True)
        for found, expected in pairs:
            assert_allclose(found, expected, rtol=1e-4, atol=1e-6, err_msg=name)
    (tmp_path / "in.csv").write_text(text(), "utf-8")
    assert_array_equal(content["table"].predict(tmp_path / "in.csv"), GROUPS)


def test_a_piece_must_be_registered_to_be_saved_and_to_be_loaded(tmp_path, monkeypatch):
    path, registry = tmp_path / "soft.cx", cx.plugins()
    with pytest.raises(TypeError, match=r"Suppress\.inner: no plugin has registered Soft"):
        cx.save(p.Suppress(Soft()), path)
    with monkeypatch.context() as patch:
        patch.setattr(registry, "pieces", dict(registry.pieces))
        patch.setattr(registry, "owners", dict(registry.owners))
        cx.register(Soft)
        cx.save(Soft(1.5), path)
        assert cx.load(path) == Soft(1.5)
    with pytest.raises(ValueError, match="needs 'Soft' from the plugin"):
        cx.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    rewrite(path, version=str(storage.VERSION + 1))
    with pytest.raises(ValueError, match="Upgrade clustrax"):
        cx.load(path)


def test_a_file_runs_no_code(path, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for name in ("os.system", "clustrax.os", "choose_k"):
        rewrite(
            path,
            lambda _, name=name: json.dumps({"plugins": {}, "content": {"record": [name, {}]}}),
        )
        with pytest.raises(ValueError, match="damaged"):
            cx.load(path)
    path.write_bytes(pickle.dumps(Payload()))
    with pytest.raises(ValueError, match="not a clustrax model"):
        cx.load(path)
    assert not (tmp_path / "ran").exists()


def test_any_damage_is_refused(path):
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for trial in range(300):
        octets, at = bytearray(whole), random.integers(len(whole))
        octets[at] ^= 1 << random.integers(8)
        path.write_bytes(whole[:at] if trial % 5 == 0 else octets)
        with pytest.raises(ValueError, match=r"damaged|format version"):
            cx.load(path)
