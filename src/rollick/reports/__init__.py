"""Output after runs."""
