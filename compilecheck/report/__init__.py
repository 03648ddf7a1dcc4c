"""The saved format, how results become a report, and the exit code."""
