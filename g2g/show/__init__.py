"""Annotation as self-contained HTML pages, with no scripts."""
