"""The tree decoder beside its peers."""
