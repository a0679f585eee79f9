"""The check for a GPU that is rented by the minute."""
