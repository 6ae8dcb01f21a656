"""Detectors turn readings into signs and symptoms. None of them reads a belief, or another detector's memory."""
