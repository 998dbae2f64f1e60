"""Studies: sweeps over datasets, models, settings and seeds, and their statistics."""
