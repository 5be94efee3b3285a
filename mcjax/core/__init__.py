"""What every other part builds on: pytrees, noise, the accept step, tracing and compiled programs."""
