"""Files to documents and back. Nothing here needs torch."""
