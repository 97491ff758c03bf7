"""What is made from a run's metrics."""
