"""Retrains the model on a schedule, in another process."""
