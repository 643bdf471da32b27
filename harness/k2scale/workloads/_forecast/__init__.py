"""What `check` runs inside a build. These are not workloads of their own."""
