"""Networks and their optimiser. Every network takes any number of leading batch axes."""
