"""Inputs to try: the samples that torch tests its operators with, and variations on any example."""
