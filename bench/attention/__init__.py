"""Relation attention beside the alternatives."""
