import numpy as np
from clustrax_possibilistic import PossibilisticCMeans, Typicality

import clustrax as cx


def test_the_piece_conforms():
    cx.testing.check_piece(Typicality())


def test_outliers_move_no_center_and_are_typical_of_none():
    groups = np.random.default_rng(0).normal(size=(2, 95, 3)) + np.reshape([0, 10], (2, 1, 1))
    X = np.vstack([*groups, np.tile([25, -25, 0], (5, 1))])
    model = PossibilisticCMeans(2, n_init=5, random_state=0).fit(X)
    assert (
        abs(np.sort(model.cluster_centers_, 0) - groups.mean(1)).max() < 0.3
    )  # k-means is off by 1.2.
    assert model.memberships_[-1].max() < 0.05
