"""The `Dataset` class, the catalogue, and the loading and importing of data."""
