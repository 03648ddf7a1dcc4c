"""Turns a report into text. Nothing here runs a trial."""
