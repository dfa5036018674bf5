"""Loops and combinators. The engine names no algorithm."""
