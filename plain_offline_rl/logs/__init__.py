"""Datasets from a user's tables."""
