"""The ``.gseg`` file: a zip of ``model.json`` and ``.npy`` arrays. See docs/saved-models.md."""

import json
import math
import os
import zipfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import __version__
from ..core.atomic import atomic_path
from ..core.errors import InputError, TooLargeError
from ..core.limits import check_memory
from .encoding import decode, encode
from .migration import from_version_1
from .model import Model
from .training import Fitted

FORMAT_VERSION = 2
MAX_BYTES = 4 * 2**30
MAX_JSON_BYTES = 16 * 2**20
# Unpacking may add this much to a file's size, and no more; a larger model is stored as it is.
MAX_GROWTH = 256 * 2**20

_INDEX = "model.json"


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model, whole or not at all."""
    arrays: list[NDArray[Any]] = []
    document = {
        "format": "graphseg model",
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "model": encode(model, arrays),
    }
    text = json.dumps(document, indent=1, allow_nan=False).encode()
    size = len(text) + sum(array.nbytes + 256 for array in arrays)
    _check_sizes(size, len(text))
    method = zipfile.ZIP_DEFLATED if size <= MAX_GROWTH else zipfile.ZIP_STORED
    # The lightest packing takes a fraction of the time, and floats pack poorly at any level.
    with (
        atomic_path(path) as scratch,
        zipfile.ZipFile(scratch, "w", method, compresslevel=1) as archive,
    ):
        with archive.open(_INDEX, "w") as member:
            member.write(text)
        for index, array in enumerate(arrays):
            with archive.open(_array_name(index), "w", force_zip64=size >= 2**30) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def is_saved_model(path: Path) -> bool:
    """Tell a saved model from a recipe."""
    return path.suffix.lower() == ".gseg" or zipfile.is_zipfile(path)


def read_model(path: Path) -> Model:
    """Read a saved model. Nothing in the file is ever run."""
    try:
        _check_sizes(path.stat().st_size - 2**20, 0)
        with zipfile.ZipFile(path) as archive:
            _check_members(archive, path.stat().st_size)
            model = decode(_read_index(archive), cache(partial(_read_array, archive)))
        if not isinstance(model, Model) or not isinstance(model.fitted_, Fitted | None):
            raise InputError("It holds no model.")
    except InputError as error:
        raise type(error)(f"Cannot load {path}. {error}") from error
    except PermissionError as error:
        raise InputError(f"Cannot load {path}: {error.strerror}.") from error
    except Exception as error:  # Damage can surface as almost any error of zip, JSON or NumPy.
        raise InputError(
            f"Cannot load {path}: it is damaged, or is not a saved model ({error}). Copy it again, "
            "or train the model again."
        ) from error
    return model


def _check_sizes(total: int, index: int) -> None:
    for size, most, what in (total, MAX_BYTES, "model"), (index, MAX_JSON_BYTES, _INDEX):
        if size > most:
            raise TooLargeError(
                f"The {what} is too large: {size / 2**20:,.0f} MB, where the limit is "
                f"{most // 2**20:,} MB. Train on fewer or smaller images."
            )


def _check_members(archive: zipfile.ZipFile, file_size: int) -> None:
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    if total > file_size + MAX_GROWTH:
        raise TooLargeError(
            f"It is too large: {file_size / 2**20:,.1f} MB would unpack to {total / 2**20:,.0f} "
            "MB, as no file that graphseg saves does."
        )
    _check_sizes(total, archive.getinfo(_INDEX).file_size)
    check_memory(2 * total, "The model", "Close other programs.")
    # Python bounds its output while it unpacks only for these two methods.
    if {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ValueError("it is compressed by a method other than deflate")


def _read_index(archive: zipfile.ZipFile) -> Any:
    with archive.open(_INDEX) as member:
        document = json.loads(member.read(MAX_JSON_BYTES))
    version = document["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version is {version!r}")
    if version > FORMAT_VERSION:
        raise InputError(
            f"It was saved by a newer graphseg, in format version {version}, and this one reads "
            f"up to version {FORMAT_VERSION}. Upgrade graphseg."
        )
    return from_version_1(document["model"]) if version == 1 else document["model"]


def _array_name(index: int) -> str:
    return f"arrays/{index}.npy"


def _read_array(archive: zipfile.ZipFile, index: int) -> NDArray[Any]:
    """Read an array, once its header is found to describe just the numbers that follow it."""
    name = _array_name(index)
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {dtype}, not numbers")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} is not the size of its shape {shape}")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)
