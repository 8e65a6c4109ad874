"""Training rows in this process, worked on by a thread pool."""
