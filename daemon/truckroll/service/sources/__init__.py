"""Connects each transport in `inputs/` to the intake."""
