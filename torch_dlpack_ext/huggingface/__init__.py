"""transformers' collators at the speed of `pad` and `pack`: change the import, and nothing else.

Each class takes its parent's arguments, and gives its keys, dtypes, values and class of result. Each takes
samples or a `Dataset`, and leaves to its parent whatever it cannot do faster, the errors included.
"""

import importlib.util

if importlib.util.find_spec("transformers") is None:
    raise ModuleNotFoundError(
        "torch_dlpack_ext.huggingface needs transformers: run `pip install transformers`", name="transformers"
    )

from typing import Any

import transformers

from . import _flattening, _padding
from ._features import collated, samples_of

__all__ = [
    "DataCollatorForSeq2Seq",
    "DataCollatorForTokenClassification",
    "DataCollatorWithFlattening",
    "DataCollatorWithPadding",
]


class DataCollatorWithPadding(transformers.DataCollatorWithPadding):
    """Pads the tokenizer's outputs, and renames `label` to `labels`."""

    def __call__(self, features: Any) -> Any:
        batch = collated(_padding.for_classification, self, features, self.return_tensors)
        return super().__call__(samples_of(features)) if batch is None else batch


class DataCollatorForTokenClassification(transformers.DataCollatorForTokenClassification):
    """Pads the tokenizer's outputs, and the labels to the same length."""

    def torch_call(self, features: Any) -> Any:
        batch = collated(_padding.for_token_classification, self, features, "pt")
        return super().torch_call(samples_of(features)) if batch is None else batch

    def numpy_call(self, features: Any) -> Any:
        return super().numpy_call(samples_of(features))


class DataCollatorForSeq2Seq(transformers.DataCollatorForSeq2Seq):
    """Pads the tokenizer's outputs and the labels, each to their own length, and asks for the decoder's."""

    def __call__(self, features: Any, return_tensors: str | None = None) -> Any:
        kind = self.return_tensors if return_tensors is None else return_tensors
        batch = collated(_padding.for_seq2seq, self, features, kind)
        if batch is None:
            return super().__call__(samples_of(features), return_tensors)
        return _padding.with_decoder_ids(self, batch)


class DataCollatorWithFlattening(transformers.DataCollatorWithFlattening):
    """Joins the samples into one row with no padding, and says where each starts."""

    def __call__(
        self, features: Any, return_tensors: str | None = None, separator_id: int | None = None
    ) -> Any:
        kind = self.return_tensors if return_tensors is None else return_tensors
        separator = self.separator_id if separator_id is None else separator_id
        batch = collated(_flattening.flatten, self, features, kind, separator)
        return (
            super().__call__(samples_of(features), return_tensors, separator_id) if batch is None else batch
        )
