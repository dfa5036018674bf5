"""Transforms: new coordinates for the rows."""
