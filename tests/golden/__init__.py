"""Golden outputs: the stored results of a fixed set of runs. `make golden` updates them."""
