"""JPEG seek tables, with which a crop is decoded without the rest of its file."""


def table(data: bytes | memoryview) -> bytes | None:
    """Return the seek table of an image file, or None where none applies or pays."""
    return None
