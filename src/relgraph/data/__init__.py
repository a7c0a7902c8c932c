"""Image sources, their split, and the dataset store."""
