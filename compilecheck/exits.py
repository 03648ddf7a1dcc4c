"""The exit codes. docs/reference/commands.md says what each means for each command."""

PASSED, FAILED = 0, 1  # of a command that judges
FOUND, NOTHING_TO_EXPLAIN = 0, 1  # of a command that explains a failure
USAGE = 2
NO_VERDICT = 3
FAULT = 4
INTERRUPTED = 130
