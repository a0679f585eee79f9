"""One layer of a model with relative positions, beside the stock layer."""
