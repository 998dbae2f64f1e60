"""The `viewlab` command."""
