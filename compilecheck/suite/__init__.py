"""A project's nightly suite: its config, its baseline, and what changed."""
