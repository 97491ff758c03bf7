"""Environments with several agents. A team is one environment, whose arrays hold every member."""
