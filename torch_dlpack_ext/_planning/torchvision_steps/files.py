"""Has Pillow decode an ImageFolder's files, on several threads, and keeps their pixels in the cache."""

import collections
import functools
import io
import os
import pickle
import stat
import struct
import time
import types
import zlib
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
import torchvision
from PIL import Image, ImageFile
from torch.utils.data import get_worker_info
from torchvision.datasets import folder

from ... import _C
from .. import image_cache
from ..recognising import DISAGREES, is_from, patched_function, verdicts
from .fusing import SAME_INFO, Run, image_of, noise

# For a smaller file, most of the time goes on Python's code, and threads would only wait for each other.
_BYTES_FOR_THREADS = 8192
_HEAD = struct.Struct("4q")
"""An entry of the cache has the height, width and channels and the length of the pickled `info`, then that
pickle, and then the pixels."""
_STARTS_OF_RAW_FORMATS = (b"BM", b"II", b"MM", b"P4", b"P5", b"P6")
_NO_DRAWS = torch.Generator()


class Prefix(NamedTuple):
    """The steps at the start of a transform that are the same for every image, and need not be repeated."""

    run: Run
    needs_info: bool
    """Whether a later step could look at the image's `info`."""
    store: _C._SharedStore | None
    """The cache, if there is one."""
    label: str
    """All that an entry depends on, but for its file."""

    @classmethod
    def of(cls, run: Run, needs_info: bool) -> "Prefix":
        label = f"{run.digest} {needs_info} {ImageFile.LOAD_TRUNCATED_IMAGES} {Image.MAX_IMAGE_PIXELS}"
        return cls(run, needs_info, image_cache.store(), label)

    def key_for(self, path: str, descriptor: int) -> bytes | None:
        """None for a file that could still change without a trace."""
        file = os.fstat(descriptor)
        # A second write within one tick of the file system's clock would leave the times as they are.
        tick = 2 * 10**9 if file.st_ctime_ns % 10**9 == 0 else 2 * 10**7
        if not stat.S_ISREG(file.st_mode) or time.time_ns() - file.st_ctime_ns < tick:
            return None
        identity = f"{file.st_dev} {file.st_ino} {file.st_size} {file.st_mtime_ns} {file.st_ctime_ns}"
        # So may a write through a memory map, by which pixels that are not compressed can be edited.
        if os.pread(descriptor, 2, 0) in _STARTS_OF_RAW_FORMATS:
            identity += f" {zlib.crc32(os.pread(descriptor, file.st_size, 0))}"
        return f"{self.label} {identity} {path}".encode(errors="surrogatepass")


class Loaded(NamedTuple):
    pixels: Any
    """A PIL image, or after the prefix an array of (height, width, channel)."""
    shape: tuple[int, int, int]
    """The channels come first."""
    info: dict[Any, Any] | None
    """None for a PIL image, which has had no step yet."""

    def as_image(self) -> Any:
        return self.pixels if self.info is None else image_of(self.pixels, self.info)


def _decoded(file: Any) -> Any:
    image = Image.open(file)
    image.load()
    return image._new(image.im) if image.mode == "RGB" else image.convert("RGB")


def _loader_agrees() -> bool:
    """The library's loader is given files in memory, with a mark that says to turn them."""
    marks = Image.Exif()
    marks[0x0112] = 6
    for mode, kind in (("RGB", "JPEG"), ("L", "PNG")):
        noise(mode).save(saved := io.BytesIO(), kind, exif=marks)
        reopen = functools.partial(lambda data, *_: io.BytesIO(data), saved.getvalue())
        theirs = types.FunctionType(folder.pil_loader.__code__, vars(folder) | {"open": reopen})("")
        one, other = ((type(x), x.mode, x.size, x.info, x.tobytes()) for x in (_decoded(reopen()), theirs))
        if one != other:
            return False
    return True


def obstacle_in_loader(loader: object) -> str | None:
    is_default = loader is folder.default_loader and torchvision.get_image_backend() == "PIL"
    if not (is_default or loader is folder.pil_loader):
        return "it has a loader of its own"
    if not is_from(Image.Image.convert, "PIL") or not is_from(Image.open, "PIL"):
        return "Pillow's open or convert has been replaced"
    if reason := patched_function(folder.__name__, ("default_loader", "pil_loader")):
        return reason
    if verdicts.get(folder.pil_loader) is None:
        try:
            verdicts[folder.pil_loader] = _loader_agrees()
        except Exception:  # This version opens its files in another way.
            verdicts[folder.pil_loader] = False
    return None if verdicts[folder.pil_loader] else DISAGREES


def _cached(path: str, prefix: Prefix) -> Loaded | None:
    if prefix.store is None:
        return None
    try:
        # Opening makes a network file system ask its server, and fails if the file may no longer be read.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError):
        return None
    try:
        key = prefix.key_for(path, descriptor)
    finally:
        os.close(descriptor)
    if key is None or (start := prefix.store.find(key)) is None:
        return None
    whole = memoryview(prefix.store)  # type: ignore[arg-type]
    height, width, channels, pickled = _HEAD.unpack_from(whole, start)
    start += _HEAD.size + pickled
    pixels = whole[start : start + height * width * channels].cast("B", (height, width, channels))
    return Loaded(
        pixels, (channels, height, width), pickle.loads(whole[start - pickled : start]) if pickled else {}
    )


def _load(path: str, prefix: Prefix, is_on_thread: bool) -> Loaded:
    try:
        with open(path, "rb") as file:
            key = None if prefix.store is None else prefix.key_for(path, file.fileno())
            image = _decoded(file)
    except Exception as error:
        if len(error.args) == 1 and type(error.args[0]) is str and path not in error.args[0]:
            error.args = (f"{error.args[0]}, in {path}",)
        raise
    whole = Loaded(image, (3, image.height, image.width), None)
    recipe = prefix.run.pipeline.draw(*whole.shape, _NO_DRAWS)
    if recipe is None or (prefix.needs_info and "transparency" in image.info):
        return whole
    channels, height, width = recipe.shape
    is_kept = key and prefix.store and image_cache.admits(prefix.store, channels * height * width)
    store = prefix.store if is_kept else None
    if store is None and not (is_on_thread and prefix.run.steps):
        return whole
    info = image.info if prefix.needs_info and recipe.kinship <= SAME_INFO else {}
    pixels = prefix.run.bytes_of(recipe, image)
    if key and store is not None:
        pickled = pickle.dumps(info) if info else b""
        store.keep(key, _HEAD.pack(height, width, channels, len(pickled)) + pickled, pixels)
    return Loaded(pixels, recipe.shape, info)


def _is_large(path: str) -> bool:
    try:
        return os.path.getsize(path) >= _BYTES_FOR_THREADS
    except (OSError, ValueError):
        return False


def loaded(files: list[tuple[str, Prefix]]) -> Generator[Loaded, None, None]:
    """In order, and each error in its turn. Few more images are held than there are threads."""
    threads = 1 if get_worker_info() else min(torch.get_num_threads(), len(files))
    for at, (path, prefix) in enumerate(files):
        if (found := _cached(path, prefix)) is None and threads > 1 and _is_large(path):
            yield from _loaded_on_threads(files[at:], threads)
            return
        yield found or _load(path, prefix, is_on_thread=False)


def _loaded_on_threads(files: list[tuple[str, Prefix]], threads: int) -> Generator[Loaded, None, None]:
    def load(path: str, prefix: Prefix) -> Loaded:
        return _cached(path, prefix) or _load(path, prefix, is_on_thread=True)

    begun: collections.deque[Callable[[], Loaded]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for file in files:
            try:
                begun.append(pool.submit(load, *file).result)
            except RuntimeError:  # No thread can start, as after the main thread has ended.
                begun.append(functools.partial(load, *file))
            if len(begun) > 2 * threads:
                yield begun.popleft()()
        while begun:
            yield begun.popleft()()
