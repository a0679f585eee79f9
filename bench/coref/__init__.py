"""A coreference training step on one long document."""
