"""Calling the loop, from Python or inside compiled code."""
