"""`mien explain`: visualizations of a model's activations. Needs the `train` extra."""
