"""Everything that touches torch. Runs under any interpreter that has only torch."""
