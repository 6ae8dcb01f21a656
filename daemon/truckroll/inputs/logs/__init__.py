"""Follows log files through rotation. A program's own records are read by its `LogReader`."""
