"""Sets truckroll's dispatches beside those of a `for:` rule, on a history that has few labels or none."""
