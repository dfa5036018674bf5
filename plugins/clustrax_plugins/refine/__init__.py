"""Whole steps that improve a fit."""
