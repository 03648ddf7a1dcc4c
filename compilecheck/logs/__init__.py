"""From pasted text to the errors in it."""
