"""Whole input jobs with real libraries, each written three ways. Run them with `python -m examples.jobs`.

A job has data that is made locally, and three functions from that data to the same batches: `usual` is what
most programs do, `by_hand` is the fastest code we found without this package, and `ours` uses it. A fourth
way is `usual` again, unchanged, under `install()`.
"""

from . import images, parquet, replay, text
from .harness import Job

JOBS = [
    Job(
        "Hugging Face dataset to padded batches",
        text,
        text.make_dataset,
        2048,
        variants=("collator_on_rows", "collator_on_arrow"),
    ),
    Job("Decoded images to normalised batches", images, images.make_decoded, 384, tolerance=1e-5),
    Job("JPEG files to normalised batches", images, images.make_files, 256, tolerance=1e-5),
    Job("Mixed Parquet file to model inputs", parquet, parquet.make_file, 32_768),
    Job("Replay buffer of dicts to batches", replay, replay.make_buffer, 8192),
]
