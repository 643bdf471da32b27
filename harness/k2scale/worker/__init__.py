"""The child side of a probe. It runs inside a build and needs only the standard library."""
