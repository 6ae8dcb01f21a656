"""Calls to the support line and closed tickets, from phone and ticket systems."""
