"""From what an attempt saw to a verdict, a signature and a known bug. Nothing here runs a program."""
