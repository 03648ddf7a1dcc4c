"""The lowest level: the code that Inductor generated, against its own ATen graph in eager mode."""
