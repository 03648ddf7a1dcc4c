"""Reads what the user asked to run, without running it."""
