"""Logged episodes."""
