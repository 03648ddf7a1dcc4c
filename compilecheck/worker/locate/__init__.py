"""From a failing call to the operator, the module and the line that are at fault."""
