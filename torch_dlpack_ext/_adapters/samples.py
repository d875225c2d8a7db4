"""Compares the labels of samples, which are stacked by position."""

from typing import Any


def _labels_of(sample: Any) -> list[Any]:
    """The labels along each axis of a table, a Series or an array of records, if they may be text."""
    if (axes := getattr(sample, "axes", None)) is not None:
        return [axis.tolist() for axis in axes if axis.dtype.kind in "OU"]
    schema = getattr(sample, "schema", None)
    names = getattr(schema, "names", None) or getattr(getattr(sample, "dtype", None), "names", None) or ()
    return [names() if callable(names) else names]


def _is_text(label: Any) -> bool:
    return any(map(_is_text, label)) if isinstance(label, tuple) else isinstance(label, (str, bytes))


def clash_of_labels(seen: dict[Any, Any], sample: Any) -> str | None:
    """Names two orders of the same text labels, if this sample and one in `seen` have such. It joins them."""
    for labels in map(tuple, _labels_of(sample)):
        if labels not in seen and all(map(_is_text, labels)):
            earlier = seen.setdefault((len(labels), frozenset(labels)), labels)
            if earlier != labels:
                return f"{list(earlier)} and {list(labels)}"
            seen[labels] = labels
    return None
