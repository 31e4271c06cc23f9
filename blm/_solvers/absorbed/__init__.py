"""Fixed effects that are taken out of the rows, in place of a column for each level."""
