"""What every other part builds on: pytrees, noise, the accept step, tracing and compiled programs."""

VERSION = "0.2.0.dev0"
