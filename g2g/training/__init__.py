"""Training for every task, on the Trainer of `transformers`."""
