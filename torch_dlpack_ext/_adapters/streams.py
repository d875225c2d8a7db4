"""The error for an Arrow stream whose producer could not read its data."""


class StreamIOError(OSError, ValueError):
    """It is a ValueError too, as every other failure of a stream is, so that one handler catches them all."""
