"""Playing a trained policy: to score it, show it or record it."""
