"""From a name to an open environment."""
