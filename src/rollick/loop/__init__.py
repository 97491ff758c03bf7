"""The loop that acts and learns, as pure functions of a run's state, and what drives it."""
