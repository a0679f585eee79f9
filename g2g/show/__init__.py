"""Annotation as self-contained HTML pages."""
