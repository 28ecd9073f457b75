"""Predictions on labeled data, metrics and leakage checks."""
