"""DUA-Nets: unsupervised fusion of views, weighted by their uncertainty."""
