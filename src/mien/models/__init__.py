"""The networks. Only `registry` and `hyperparameters` can be imported without PyTorch."""
