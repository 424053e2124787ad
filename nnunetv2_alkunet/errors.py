"""The one family of errors that a user's input can cause."""


class AlkunetError(Exception):
    """A problem that the user can mend. Its message names the file, the cause and the fix."""
