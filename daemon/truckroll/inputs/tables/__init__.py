"""The CSV tables that users keep: the node table and the subscriber table."""
