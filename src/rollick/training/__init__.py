"""One run: the loop, its drivers, and the trainer that sees it through."""
