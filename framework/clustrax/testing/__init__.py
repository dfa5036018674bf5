"""A conformance check for pieces, to call from a plugin's tests."""

from clustrax.testing.harness import table
from clustrax.testing.rules import RULES, check_piece

__all__ = ["RULES", "check_piece", "table"]
