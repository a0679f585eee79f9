"""Coreference predicted over a whole book."""
