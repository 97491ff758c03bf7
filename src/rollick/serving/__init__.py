"""A policy is served over HTTP, and its decisions are logged. docs/serving.md describes it."""
