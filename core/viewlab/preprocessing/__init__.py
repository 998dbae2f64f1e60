"""Validation, feature selection and scaling of the views and labels that a model receives."""
