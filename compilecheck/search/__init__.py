"""Searches over injected probes: no I/O, standard library only."""
