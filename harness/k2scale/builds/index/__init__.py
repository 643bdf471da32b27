"""Where wheels come from: indexes, their files and their releases."""
