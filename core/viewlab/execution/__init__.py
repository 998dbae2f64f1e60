"""Execution of jobs: in this process, in a process pool or on a Dask cluster."""
