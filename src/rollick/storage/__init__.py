"""The run folder, and the checkpoint in it."""
