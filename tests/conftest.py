import dataclasses

import jax
import pytest

from clustrax import kernels, layout
from clustrax.engine import devices

jax.config.update("jax_num_cpu_devices", 4)


def pytest_collection_modifyitems(items):
    """One estimator's awkward tables run in a row, while its programs are still compiled."""
    places = [i for i, item in enumerate(items) if item.path.name == "test_awkward.py"]
    ordered = sorted(
        (items[i] for i in places), key=lambda item: item.callspec.params["kind"].__name__
    )
    for i, item in zip(places, ordered, strict=True):
        items[i] = item


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture(params=["one program", "stepwise", "accelerator"])
def mode(request, monkeypatch):
    """Runs small tables as large ones run, on three lanes, and by an accelerator's rules."""
    if request.param == "stepwise":
        monkeypatch.setattr(devices, "CPU", dataclasses.replace(kernels.CPU, stepwise_work=1))
        monkeypatch.setattr(layout, "cores", lambda: 3)
    elif request.param == "accelerator":
        small = dataclasses.replace(kernels.ACCELERATOR, tile_elements=2**14)
        monkeypatch.setattr(devices, "CPU", small)
    return request.param


@pytest.fixture
def short_blocks(monkeypatch):
    """Streams small tables as large ones are: in many blocks, on three lanes."""
    monkeypatch.setattr(layout, "_BLOCK", 1)
    monkeypatch.setattr(layout, "cores", lambda: 3)


@pytest.fixture
def compiles():
    """The names of the programs that compile while the test runs."""
    names = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
