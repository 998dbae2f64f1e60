"""The files in the home directory. This package handles records and arrays, not models."""
