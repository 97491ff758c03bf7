"""Unity ML-Agents games, over gRPC: API 1.5, and the API-4 of release 0.4."""
