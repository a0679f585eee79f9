"""What the model layer costs."""
