"""What changed from build to build: comparison, bisection and `watch`."""

DEFAULT_MIN_EFFECT = 0.1
"""The least rise in time or memory that counts, as a fraction."""
DEFAULT_WORKLOADS = ("compose-hlg", "index-fsa", "index-ragged", "index-skewed")
