"""Speech graphs as plain arrays: seeded generators for H, L, G and LG, and readers of files."""
