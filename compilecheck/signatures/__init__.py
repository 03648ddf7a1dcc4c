"""From error text to a stable id, a compiler stage and a known issue."""
