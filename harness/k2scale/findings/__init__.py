"""The only judge of records: where an operation fails, how surely, and what is not known."""
