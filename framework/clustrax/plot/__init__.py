"""Pictures of fitted models. Each draws in the matplotlib `ax` given, or a new one, and returns it.

`fitted` is a fitted estimator or a `Model`. A large table is drawn from a sample.
"""

from clustrax.plot.curves import convergence, decision_graph, elbow, silhouette
from clustrax.plot.rows import clusters, memberships, overlaps

__all__ = [
    "clusters",
    "convergence",
    "decision_graph",
    "elbow",
    "memberships",
    "overlaps",
    "silhouette",
]
