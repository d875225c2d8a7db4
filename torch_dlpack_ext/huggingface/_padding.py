"""The batches of the three collators that pad through a tokenizer."""

from typing import Any

import numpy as np
import torch
from transformers import BatchEncoding, PreTrainedTokenizerBase

from .. import _C
from ._features import (
    Columns,
    Declined,
    holds_arrays,
    is_array_of_numbers,
    on_samples,
    require,
    require_integers,
    require_rows,
)


def for_classification(collator: Any, columns: Columns) -> Any:
    batch = encode(collator, columns)
    for name in ("label", "label_ids"):
        if name in columns:
            batch["labels"] = batch.pop(name)
    return batch


def for_token_classification(collator: Any, columns: Columns) -> Any:
    name = _name_of_labels(columns)
    labels = columns.pop(name, None)
    batch = encode(collator, columns)
    if labels is not None:
        require("input_ids" in batch and batch["input_ids"].ndim == 2)
        batch[name] = _padded_labels(collator, labels, batch["input_ids"].shape[1], _measure([labels])[2])
    return batch


def for_seq2seq(collator: Any, columns: Columns) -> Any:
    labels = columns.pop(_name_of_labels(columns), None)
    batch = encode(collator, columns)
    if labels is not None:
        # Unlike the inputs, the labels never take their length from the tokenizer.
        *span, dtype = _measure([labels])
        length = _length(collator, collator.padding or "do_not_pad", collator.max_length, *span)
        labels = _padded_labels(collator, labels, length, dtype)
    batch["labels"] = labels
    return batch


def with_decoder_ids(collator: Any, batch: Any) -> Any:
    """Finishes the batch of `for_seq2seq`. It calls the user's model, so nothing may decline after it."""
    if batch["labels"] is not None and hasattr(collator.model, "prepare_decoder_input_ids_from_labels"):
        batch["decoder_input_ids"] = collator.model.prepare_decoder_input_ids_from_labels(
            labels=batch["labels"]
        )
    return batch


def _name_of_labels(columns: Columns) -> str:
    return "label" if "label" in columns else "labels"


def _measure(columns: list[Any]) -> tuple[int, int, torch.dtype | None]:
    """The shortest and the longest row of columns of integers, which must agree in their lengths.

    The third result is the dtype for a batch call. Python's lists are not searched for floats here, so they
    get none, and a float shows in the call's result.
    """
    for column in columns:
        require_rows(column)
    are_arrays = holds_arrays(columns[0])
    require(
        are_arrays or all(type(each) is type(columns[0]) and not holds_arrays(each) for each in columns[1:])
    )
    if are_arrays or type(columns[0]) is not list:
        lengths = on_samples(_C._measure_integer_rows, columns)
        require(lengths is not None)
        return lengths[0], lengths[1], torch.int64
    require(all(set(map(type, rows)) == {list} for rows in columns))
    first = list(map(len, columns[0]))
    require(all(list(map(len, rows)) == first for rows in columns[1:]))
    return min(first), max(first), None


def _checked(tokens: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
    require(type(tokens) is torch.Tensor and (dtype or (tokens.dtype is torch.int64 and tokens.ndim == 2)))
    return tokens


def _padded_labels(collator: Any, rows: Any, length: int, dtype: torch.dtype | None) -> torch.Tensor:
    value, side = collator.label_pad_token_id, collator.tokenizer.padding_side
    require_integers(value)
    return _checked(on_samples(_C.pad, rows, length=length, value=value, side=side, dtype=dtype), dtype)


def _length(collator: Any, strategy: object, max_length: int | None, shortest: int, longest: int) -> int:
    require(0 < longest >= shortest)
    multiple = collator.pad_to_multiple_of
    require_integers(*(each for each in (max_length, multiple) if each is not None))
    require(multiple is None or multiple > 0)
    if strategy == "do_not_pad":
        require(shortest == longest)
        return longest
    length = max_length if max_length is not None and strategy == "max_length" else longest
    return length + (-length % multiple if multiple else 0)


def _pads_as_its_base(tokenizer: Any) -> bool:
    """Some tokenizers pad boxes or entities too, and a processor has its own ways."""
    base = PreTrainedTokenizerBase
    try:
        return tokenizer.pad.__func__ is base.pad and tokenizer._pad.__func__ is base._pad
    except AttributeError:
        return False


def encode(collator: Any, columns: Columns) -> Any:
    """What the tokenizer's `pad` makes of the columns."""
    tokenizer = collator.tokenizer
    require(_pads_as_its_base(tokenizer))
    names, side = tokenizer.model_input_names, tokenizer.padding_side
    require(names[0] in columns and side in ("left", "right"))
    strategy, max_length = collator.padding, collator.max_length
    if strategy is not True or max_length is not None:
        # If it refuses the collator's options, the parent would raise the same error from the same call.
        strategy, _, max_length, _ = tokenizer._get_padding_truncation_strategies(strategy, None, max_length)

    ids = names[0]
    fills = {ids: 0 if strategy == "do_not_pad" else tokenizer.pad_token_id}
    makes_mask = "attention_mask" in names
    if makes_mask and "attention_mask" in columns:
        fills["attention_mask"], makes_mask = 0, False
    if "token_type_ids" in columns:
        fills["token_type_ids"] = tokenizer.pad_token_type_id
    if "special_tokens_mask" in columns:
        fills["special_tokens_mask"] = 1
    require_integers(*fills.values())
    require(fills[ids] >= 0)
    shortest, longest, dtype = _measure([columns[key] for key in fills])
    length = _length(collator, strategy, max_length, shortest, longest)

    batch = dict(columns)
    for key, column in columns.items():
        if key not in fills:
            batch[key] = _stacked(column, as_python=holds_arrays(columns[ids]))
            require(key != "attention_mask" or batch[key].ndim == 2)
            continue
        with_mask = makes_mask and key == ids
        tokens = on_samples(
            _C.pad, column, length=length, value=fills[key], side=side, dtype=dtype, return_mask=with_mask
        )
        if with_mask:
            tokens, mask = tokens
            batch["attention_mask"] = _C.stack(mask, dtype=torch.int64)
        batch[key] = _checked(tokens, dtype)
    encoding = BatchEncoding()
    encoding.data = batch
    return encoding


def _stacked(column: Any, as_python: bool) -> Any:
    """A column that is not padded. If the ids are arrays, transformers makes Python's numbers of it first."""
    if type(column) is not list and not as_python and holds_arrays(column):
        column = list(column)
    if type(column) is not list:
        batch = on_samples(_C.stack, column)
    elif all(map(is_array_of_numbers, column)):
        require(as_python or all(type(each) is np.ndarray or each.ndim == 0 for each in column))
        require(as_python or len({each.dtype for each in column}) == 1)
        batch = on_samples(_C.stack, column)
    else:
        kinds = set(map(type, column))
        require(all(issubclass(kind, list | int | float | np.number) for kind in kinds))
        require(not as_python or list not in kinds or not any(map(_has_arrays, column)))
        try:
            batch, as_python = on_samples(_C.tensor, column), False
        except RuntimeError as error:  # As torch's constructor does, it refuses some values with this class.
            raise Declined from error
    require(type(batch) is torch.Tensor and batch.numel() and batch.is_cpu and not batch.requires_grad)
    if as_python and batch.dtype is not torch.int64 and batch.dtype is not torch.bool:
        require(not batch.is_complex())
        wide = torch.get_default_dtype() if batch.is_floating_point() else torch.int64
        if batch.dtype is not wide:
            batch = on_samples(_C.stack, batch, dtype=wide)
    return batch


def _has_arrays(value: object) -> bool:
    while type(value) is list and value:
        value = value[0]
    return isinstance(value, torch.Tensor | np.ndarray)
