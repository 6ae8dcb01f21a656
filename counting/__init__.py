"""Counts the default tables on many simulated ISPs whose causes are known.

`isps` draws an ISP, `troubles` what happens to it, and `readings` what its monitoring then reports. `tally` runs the
product's own detectors over those readings, and counts their signs beside the true causes.
"""
