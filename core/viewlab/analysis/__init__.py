"""Splits, metrics, confidence intervals, markers and projections, without torch."""
