"""Judging a policy: comparing, explaining, estimating and matches."""
