"""Reads the rarer spellings of an array interface's `typestr`."""


def standard_typestr(name: str | bytes) -> str:
    """A code like '<f4' for any name that NumPy knows, and else one for no numeric type."""
    try:
        import numpy

        return str(numpy.dtype(name if isinstance(name, str) else name.decode()).str)
    except (ImportError, SyntaxError, TypeError, ValueError):
        return "|V0"
