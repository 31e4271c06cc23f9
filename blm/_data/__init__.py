"""The one boundary between users' data and the core."""
