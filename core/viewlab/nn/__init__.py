"""Neural network building blocks: per-view layers, PCA, optimisers, the trainer and devices."""
