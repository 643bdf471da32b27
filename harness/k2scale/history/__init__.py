"""What changed from build to build: comparison, bisection and `watch`."""
