"""Named algorithms: a composition and its estimator."""
