"""TORCS, over the UDP protocol of the Simulated Car Racing championship (SCR)."""
