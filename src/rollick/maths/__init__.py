"""Small pure functions, one equation each."""
