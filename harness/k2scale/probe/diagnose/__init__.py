"""What a failure means: from an exit status and output, or from a log, to its cause."""
