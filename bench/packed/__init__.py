"""The shapes that models use, from one sentence to a packed row of a book, beside plain SDPA."""
