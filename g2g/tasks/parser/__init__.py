"""Graph-based dependency parsing: SynTr, and its refinement RNGT."""
