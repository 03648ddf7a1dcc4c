"""Reads how two torch builds differ, and lays parts of one over the other. It runs no trial, and changes neither."""
