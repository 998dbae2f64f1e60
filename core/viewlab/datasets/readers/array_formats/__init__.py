"""The reader for MATLAB and NumPy files, which infers the role of each named array."""
