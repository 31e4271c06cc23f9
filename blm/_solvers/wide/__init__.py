"""A fixed diagonal prior on rows that are fewer than their columns."""
