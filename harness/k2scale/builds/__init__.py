"""Versions of the library under test: where they come from, and an environment for each."""
