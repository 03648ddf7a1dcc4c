"""Starts each kind of target inside a trial."""
