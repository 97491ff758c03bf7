"""Many runs together: sweeps, tuning, a cluster to run them on, and reading them back."""
