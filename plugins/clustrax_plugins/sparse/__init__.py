"""k-means for sparse rows, in SciPy: XLA has no fast sparse product on a CPU."""
