"""Gymnasium's spaces to arrays, and back. Nothing here imports JAX, since workers need it all."""
