"""Times compiled calls against eager, in an attempt of their own."""
