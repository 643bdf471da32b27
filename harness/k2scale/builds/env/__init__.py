"""Environments to run in: provisioned ones, and the user's own."""
