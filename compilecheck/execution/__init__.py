"""Runs trials: worker processes, torch environments, verdicts and the trial log."""
