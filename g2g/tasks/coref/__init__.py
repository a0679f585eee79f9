"""Coreference by graph refinement, over whole documents."""
