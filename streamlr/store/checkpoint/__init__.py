"""What a worker stores for a model: saved regressions, the journal, and the commit."""
