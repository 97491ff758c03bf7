"""Output during a run."""
