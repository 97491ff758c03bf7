"""A policy is exported to run without Python. docs/export.md describes the results.

`function` makes it one pure function of the named arrays in `inputs`, and `policy.graph` traces
that to a list of operations, which each writer turns into its own language.
"""
