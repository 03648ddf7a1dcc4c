"""Copies a call's state, replays the call in eager mode, and compares the results."""
