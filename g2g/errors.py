"""The error for a user's mistake, which the command shows as one line. Any other keeps its traceback."""


class InputError(ValueError):
    """A file, folder, option or saved model cannot be used. The message names it, and the cause."""
