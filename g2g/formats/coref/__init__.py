"""Files with clusters of mentions."""
