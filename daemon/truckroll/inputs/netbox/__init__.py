"""Makes a node table from NetBox.

`api` fetches `records`, `paths` reads the connections in them, `graph` joins the devices, `tops` guesses where the
network begins, and `tree` arranges it.
"""
