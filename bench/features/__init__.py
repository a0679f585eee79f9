"""Relative positions, edges_only and a learned mask, each beside what it should be measured against."""
