"""Ways to move centers."""
