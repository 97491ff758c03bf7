"""The loop and its two drivers, evaluation, checkpoints and the run folder."""
