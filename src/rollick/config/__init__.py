"""From what was typed to a `Config`."""
