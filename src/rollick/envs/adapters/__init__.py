"""One outside API to a file, brought to Gymnasium's or `JaxEnv`'s."""
