"""Training and fine-tuning. Most modules need the `train` extra."""
