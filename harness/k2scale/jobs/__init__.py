"""What each command does, as a function: builds, searches and the store wired together."""
