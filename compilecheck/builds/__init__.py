"""Torch builds: the package index, environments and their cache."""
