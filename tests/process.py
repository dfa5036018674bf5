"""One of two processes on this machine: process.py ADDRESS NUMBER TASK."""

import json
import os
import signal
import sys

import jax
import numpy as np
import pandas as pd

import clustrax as cx
from clustrax_plugins import Given, KMeansPP, Lloyd, MaxIter
from reference import blobs

address, number, task = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2 if task == "fit" else 1)
jax.distributed.initialize(
    address, 2, number, coordinator_bind_address=address, heartbeat_timeout_seconds=15
)
X, _ = blobs(40_000, 12, 30, spread=2)
own = np.split(X, [17_003])[number]


class Saboteur:
    @cx.hookimpl
    def clustrax_progress(self, task, done):
        if done == 3:
            print("iterating", flush=True)
            if number == 1:
                os.kill(os.getpid(), signal.SIGKILL)


def error_of(call):
    try:
        call()
    except (ValueError, RuntimeError) as error:
        return str(error)


if task == "die":
    with cx.plugins().observed_by(Saboteur()):
        cx.fit(cx.Chain(Given(X[:100]), Lloyd(MaxIter(10**9))), cx.Sharded(own))
    print("finished")
else:
    # The first process's seed counts.
    model = cx.KMeans(30, random_state=None if number else 0).fit(cx.Sharded(own))
    algorithm = cx.Chain(KMeansPP(5), Lloyd())
    batch = cx.fit_batch(algorithm, X[:200], restarts=6, devices=jax.devices())
    spoiled = np.where((np.arange(len(own)) == 7)[:, None] & (number == 1), np.nan, own)
    errors = [
        error_of(lambda: cx.KMeans(3).fit(cx.Sharded(spoiled))),
        error_of(lambda: cx.KMeans(3, init=own[:3]).fit(cx.Sharded(own))),
        error_of(lambda: cx.Sharded(pd.DataFrame(own[:, :2], columns=list(["ab", "ba"][number])))),
    ]
    found = {"centers": model.cluster_centers_, "labels": model.labels_, "costs": batch.costs}
    found["alone"] = cx.KMeans(30, random_state=0).fit(X).cluster_centers_
    print(json.dumps({name: a.tolist() for name, a in found.items()} | {"errors": errors}))
