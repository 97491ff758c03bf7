"""Where transitions wait to be learned from: replay to sample, or a rollout to use once."""
