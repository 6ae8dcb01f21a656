"""A made-up ISP with known faults, behind `truckroll simulate` and `truckroll demo`."""
