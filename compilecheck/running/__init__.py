"""Runs trials: workers, the local and Ray runners, scheduling and the trial log."""
