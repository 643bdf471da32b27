"""Onset search and bisection. Pure, given a probe function."""
