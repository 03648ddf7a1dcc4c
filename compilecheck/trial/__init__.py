"""One trial, as named steps over attempts that somebody else runs."""
