"""From a user's file to a table of numbers, and back. Nothing here imports JAX."""
