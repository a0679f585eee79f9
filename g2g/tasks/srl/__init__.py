"""Syntax-aware semantic role labelling: SynG2G-Tr."""
