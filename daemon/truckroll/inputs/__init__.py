"""Turns what other systems say into events.

Each source has a package of its own. `formats` recognises a format, and `translator` hands a message to its parser.
`files` reads saved files for `truckroll convert`, and `runner` starts the sources that the daemon polls or follows.
"""
