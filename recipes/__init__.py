"""Training recipes for the pretrained models. Run them from the repository root."""
