"""transformers' collators. Only a program that has imported them imports this module."""

import copy
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase
from transformers.data import data_collator as library

from .. import _C, huggingface
from .._dataset.samples import Samples
from .._loading import workers
from ..huggingface import _features, _flattening, _padding
from .recognising import (
    DISAGREES,
    Forwarding,
    Step,
    first_few,
    is_from,
    own_method,
    patched_function,
    probe,
    users_collator,
    verdicts,
)

_FUNCTIONS = ("default_data_collator", "torch_default_data_collator", "pad_without_fast_tokenizer_warning")
_METHODS = ("__call__", "torch_call", "torch_mask_tokens", "create_rng")


def _by_default(_: object, batch: Any) -> Any:
    return workers.for_this_process(_columns_by_default, batch) if type(batch) is Samples else None


def _columns_by_default(batch: Samples) -> dict[str, Any] | None:
    from . import hub_steps as hub

    columns = hub.columns_of(batch)
    if "label" in columns and "label_ids" in columns:
        return None
    result: dict[str, Any] = {}
    for key in sorted(columns, key=lambda key: key not in ("label", "label_ids")):
        if key not in ("label", "label_ids") and hub.is_text(columns[key]):
            continue
        whole = None if key == "label_ids" else _stacked_by_default(hub, columns[key], key == "label")
        if whole is None:
            result |= hub.by_column(library.default_data_collator, key, columns[key])
        else:
            result["labels" if key == "label" else key] = whole
    return result


def _stacked_by_default(hub: Any, column: Any, is_label: bool) -> Any:
    whole = hub.stacked(column, torch.float32 if is_label else None, takes_lists=not is_label)
    is_plain = (
        whole is None or not is_label or (whole.ndim == 1 and whole.dtype in (torch.int64, torch.float32))
    )
    return whole if is_plain else None


def _for_language_modelling(collator: Any, columns: _features.Columns) -> Any:
    """We pad and find the special tokens. The library's own code draws the masks and makes the labels."""
    tokenizer = collator.tokenizer
    _features.require("offset_mapping" not in columns and not getattr(collator, "whole_word_mask", False))
    options = types.SimpleNamespace(
        tokenizer=tokenizer, padding=True, max_length=None, pad_to_multiple_of=collator.pad_to_multiple_of
    )
    batch = _padding.encode(options, columns)
    _features.require("input_ids" in batch and batch["input_ids"].dtype is torch.int64)
    finds_special = not own_method(tokenizer, PreTrainedTokenizerBase, ("get_special_tokens_mask",))
    if collator.mlm and finds_special and "special_tokens_mask" not in batch:
        special = [each for each in tokenizer.all_special_ids if each is not None]
        batch["special_tokens_mask"] = _C.from_numpy(np.isin(batch["input_ids"].numpy(), special))
    padded = Forwarding(tokenizer, pad=lambda *_, **__: batch)
    return library.DataCollatorForLanguageModeling.torch_call(Forwarding(collator, tokenizer=padded), [{}])


def _built(build: Callable[..., Any], collator: Any, batch: Any) -> Any:
    return _features.collated(build, collator, batch, collator.return_tensors)


def _flattened(collator: Any, batch: Any) -> Any:
    separator = getattr(collator, "separator_id", -100)
    return _features.collated(_flattening.flatten, collator, batch, collator.return_tensors, separator)


# A subclass comes before its parent.
_STEPS: dict[type, Step] = {
    library.DataCollatorWithPadding: functools.partial(_built, _padding.for_classification),
    library.DataCollatorForTokenClassification: functools.partial(_built, _padding.for_token_classification),
    library.DataCollatorForSeq2Seq: functools.partial(_built, _padding.for_seq2seq),
    library.DataCollatorForLanguageModeling: functools.partial(_built, _for_language_modelling),
    library.DataCollatorWithFlattening: _flattened,
    library.DefaultDataCollator: _by_default,
}
_OURS = tuple(getattr(huggingface, name) for name in huggingface.__all__)


def step_for(collator: Any, is_from_hub: bool) -> Step | str | None:
    """Our step, or the reason why there is none. None if the collator is not one that we know."""
    if type(collator) in _OURS and not any(name in vars(collator) for name in _METHODS):
        return _as_it_is
    if users_collator(collator) is not collator:
        return _step_for_removing(collator)
    if collator is library.default_data_collator:
        base, reason = library.DefaultDataCollator, None
    else:
        base = next((each for each in _STEPS if isinstance(collator, each)), None)
        if base is None:
            return None
        reason = own_method(collator, base, _METHODS) or _obstacle_in_options(collator, base)
    if base is library.DefaultDataCollator and not is_from_hub:
        return (
            "it gains only from the faster constructors, as its samples are not from one Hugging Face dataset"
        )
    if verdicts.get(base) is False:
        return DISAGREES
    return reason or patched_function(library.__name__, _FUNCTIONS) or functools.partial(_run, base)


def _as_it_is(collator: Any, batch: Any) -> Any:
    return collator(batch)


def _step_for_removing(collator: Any) -> Step | str | None:
    base = sys.modules["transformers.trainer_utils"].RemoveColumnsCollator
    inner = own_method(collator, base, ("__call__", "_remove_columns")) or step_for(
        collator.data_collator, False
    )
    if not callable(inner):
        return inner

    def step(collator: Any, batch: Any) -> Any:
        def collate(samples: Any) -> Any:
            result = inner(collator.data_collator, samples)
            return collator.data_collator(samples) if result is None else result

        return base.__call__(Forwarding(collator, data_collator=collate), batch)

    return step


def _obstacle_in_options(collator: Any, base: type) -> str | None:
    for kind in type(collator).__mro__[: type(collator).__mro__.index(base)]:
        for name, value in vars(kind).items():
            if isinstance(value, property) or name in ("__getattr__", "__getattribute__"):
                return f"its class computes its {name}"
    if collator.return_tensors != "pt":
        return f"its return_tensors is {collator.return_tensors!r}, and not 'pt'"
    if getattr(collator, "whole_word_mask", False):
        return "it masks whole words"
    tokenizer: Any = getattr(collator, "tokenizer", None)
    if tokenizer is not None and own_method(tokenizer, PreTrainedTokenizerBase, ("pad", "_pad")):
        return f"its {type(tokenizer).__name__} pads in a way of its own"
    if getattr(collator, "mlm", False) and not is_from(
        getattr(tokenizer.get_special_tokens_mask, "__func__", None), "transformers"
    ):
        return f"its {type(tokenizer).__name__} finds special tokens in a way of its own"
    return None


def _run(base: type, collator: Any, batch: Any) -> Any:
    if verdicts.get(base) is None and isinstance(batch, list):
        verdicts[base] = _probe(base, collator, batch)
    result = _STEPS[base](collator, batch) if verdicts.get(base) else None
    is_seq2seq = result is not None and base is library.DataCollatorForSeq2Seq
    return _padding.with_decoder_ids(collator, result) if is_seq2seq else result


def _probe(base: type, collator: Any, batch: Any) -> bool | None:
    """Each side gets its own copies of the collator and of a few samples. The model is kept out of it."""

    def side(call: Step) -> Any:
        twin = collator if isinstance(collator, types.FunctionType) else copy.copy(collator)
        for name, value in (("model", None), ("seed", None), ("generator", torch.Generator())):
            if hasattr(twin, name):
                setattr(twin, name, value)
        few = first_few(batch)
        if hasattr(twin, "generator") or not getattr(twin, "mlm", False):
            return call(twin, few)
        with torch.random.fork_rng(devices=[]):  # An older version draws only from the global generator.
            return call(twin, few)

    return probe(lambda: side(_STEPS[base]), lambda: side(_as_it_is))
