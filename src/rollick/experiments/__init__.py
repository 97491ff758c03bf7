"""Many runs at once: seeds, sweeps and tuning, here or on a cluster."""
