"""From a user's own files to sizes, memory and a verdict (docs/check.md)."""
