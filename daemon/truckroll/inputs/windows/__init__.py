"""Weather alerts and maintenance notices, which both become windows of time at nodes."""
