"""Makes scripts smaller. Sees only source text and an injected predicate."""
