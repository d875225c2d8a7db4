"""Every kind of container that a tree may have, and the walk that compares two trees."""

import collections
import dataclasses
import types

import numpy as np
import torch

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object
    y: object


@dataclasses.dataclass(slots=True, kw_only=True)
class Slots:
    x: object
    y: object


@dataclasses.dataclass
class Derived:
    x: object
    y: object = dataclasses.field(init=False)
    source: dataclasses.InitVar[object]

    def __post_init__(self, source):
        self.y = source


class Encoding(collections.UserDict):
    """Like a tokenizer's output, it has state besides its items."""

    def __init__(self, data, vocabulary):
        super().__init__(data)
        self.vocabulary = vocabulary


# Each makes a container of two items, whose keys are "x" and "y", or else 0 and 1.
CONTAINERS = {
    "dict": lambda x, y: {"y": y, "x": x},
    "OrderedDict": lambda x, y: collections.OrderedDict(x=x, y=y),
    "defaultdict": lambda x, y: collections.defaultdict(list, x=x, y=y),
    "UserDict": lambda x, y: Encoding({"x": x, "y": y}, "words"),
    "read-only mapping": lambda x, y: types.MappingProxyType({"x": x, "y": y}),
    "tuple": lambda x, y: (x, y),
    "named tuple": Pair,
    "frozen dataclass": Frozen,
    "dataclass with slots": lambda x, y: Slots(x=x, y=y),
    "dataclass with a derived field": Derived,
    "list of containers": lambda x, y: [{"x": x}, {"y": y}],
}


def outline(tree, leaf=lambda leaf: leaf):
    """The types, keys and values of a tree, in a form that == compares."""
    if isinstance(tree, torch.Tensor | np.ndarray):
        tree = leaf(tree)
        return tree.dtype, tree.shape, tree.tolist()
    if dataclasses.is_dataclass(tree):
        items = [(field.name, getattr(tree, field.name)) for field in dataclasses.fields(tree)]
    elif isinstance(tree, collections.abc.Mapping):
        items = tree.items()
    elif isinstance(tree, list | tuple):
        items = enumerate(tree)
    else:
        return tree
    return type(tree), [(key, outline(item, leaf)) for key, item in items]
