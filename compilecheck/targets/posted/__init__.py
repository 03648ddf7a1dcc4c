"""Reads a bug report as it was posted: its posts, their blocks of code, its programs and its machine."""
