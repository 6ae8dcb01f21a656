"""Compares truckroll's dispatches with those of a `for:` rule, on a history that has few labels or none."""
