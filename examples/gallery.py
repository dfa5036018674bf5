"""The README's picture: gallery.py [FILE]."""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs, make_moons

import clustrax as cx
from clustrax_plugins import MCF, KMeansPP, Lloyd

grid = np.indices((10, 5)).reshape(2, -1).T + np.random.default_rng(0).normal(0, 0.12, (50, 2))
many, _ = make_blobs(5000, centers=grid, cluster_std=0.14, random_state=0)
few, _ = make_blobs(2000, centers=[[0, 0], [3.5, 0], [1.7, 3]], random_state=0)
moons, _ = make_moons(2000, noise=0.06, random_state=0)

figure = Figure(figsize=(10.5, 3), layout="constrained")
left, middle, right = figure.subplots(1, 3)
cx.plot.clusters(many, cx.BreathingKMeans(50, random_state=0).fit(many), left)
cx.plot.memberships(few, cx.FuzzyCMeans(3, random_state=0).fit(few), middle)
cx.plot.clusters(moons, cx.fit(cx.Chain(KMeansPP(60), Lloyd(), cx.Fuse(MCF())), moons), right)
titles = "BreathingKMeans(50)", "FuzzyCMeans(3)", "Chain(KMeansPP(60), Lloyd(), Fuse(MCF()))"
for axes, title in zip(figure.axes, titles, strict=True):
    axes.set_title(title, size=10)
    axes.set_axis_off()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "clusters.png", dpi=100)
