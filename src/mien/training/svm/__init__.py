"""The baselines that have no network."""
