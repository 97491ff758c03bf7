"""A trained policy: what it does, and the file that holds it."""
