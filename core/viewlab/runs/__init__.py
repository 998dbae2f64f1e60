"""A run: its spec and id, the pipeline that computes it, and its typed result."""
