"""Adapters: whatever the user brings, turned into arrays with auto-reset settled.

Nothing here imports JAX until an environment needs it, so that workers start fast and take no GPU.
"""
