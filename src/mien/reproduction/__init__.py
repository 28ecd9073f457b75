"""The papers' experiments, compared with their published results. Needs the `train` extra."""
