"""Tells an ISP when to send a truck and when to add call-centre staff."""
