"""Joins the Python processes that a program starts to its trial."""
