"""Builds from the commits of a repository."""
