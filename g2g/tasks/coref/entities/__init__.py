"""The entity stage: from the encoder's mentions and local links to the entities of a whole book."""
