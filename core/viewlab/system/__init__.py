"""Processes, threads and memory of the host machine."""
