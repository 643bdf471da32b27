"""asv's suite: docs/asv.md."""
