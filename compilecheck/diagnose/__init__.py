"""The questions that compilecheck answers. Each asks the oracle and fills in the report."""
