"""One run: its budget, its evaluations, and the trainer that sees it through."""
