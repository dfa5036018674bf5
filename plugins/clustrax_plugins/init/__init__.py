"""Ways to choose the first centers."""
