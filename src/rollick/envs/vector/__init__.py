"""Many sub-environments as one batch, each of which is reset when its episode ends."""
