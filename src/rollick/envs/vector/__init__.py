"""Many sub-environments as one batch, with auto-reset settled."""
