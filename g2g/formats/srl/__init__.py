"""Files with predicates and their arguments."""
