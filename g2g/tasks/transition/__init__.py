"""Transition-based dependency parsing: StateTr and SentTr."""
