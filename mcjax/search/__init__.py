"""What is found out about a target before any chain moves: its modes, and where to start."""
