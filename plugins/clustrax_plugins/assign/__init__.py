"""Ways to assign rows to centers."""
