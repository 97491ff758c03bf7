"""This package converts spaces to arrays and back. Workers need it, so it never imports JAX."""
