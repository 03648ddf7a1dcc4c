"""The CPU, a GPU and a GPU profile, behind one interface."""
