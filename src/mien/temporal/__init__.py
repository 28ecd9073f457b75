"""Post-processing over time: smoothing, baselines and peaks."""
