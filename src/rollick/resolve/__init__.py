"""From a request and what it is to learn from, to a final config."""
