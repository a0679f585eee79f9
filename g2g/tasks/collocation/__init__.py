"""Collocation recognition: a base, a collocate and their lexical function."""
