"""Events in truckroll's own JSON."""
