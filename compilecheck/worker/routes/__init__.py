"""The ways in which a program reaches the compiler, and how each is observed."""
