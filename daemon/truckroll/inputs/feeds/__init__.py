"""Polls the URLs and files under `[[feeds]]` for weather alerts and maintenance notices."""
