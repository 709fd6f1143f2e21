"""The file around a model: arrays as safetensors, and the rest as JSON in its metadata."""

import json
import os
import secrets
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from .._types import Array
from .._version import __version__
from .legacy import Converter
from .models import read_model, write_model
from .schema import FORMAT_VERSION
from .values import Reading, Writing

_FAULTS = AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError


def _checksum(description: str, tensors: dict[str, Array]) -> str:
    total = zlib.crc32(description.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].data, zlib.crc32(tensors[name].dtype.str.encode(), total))
    return f"{total:08x}"


def _require_replaceable(path: Path) -> None:
    """Renaming the draft would put a file in the place of a pipe, a socket or a device."""
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a directory, not a regular file.")
    if path.exists() and not path.is_file():
        kind = "named pipe" if path.is_fifo() else "socket" if path.is_socket() else "device"
        raise OSError(f"Cannot save to {path}: it is a {kind}, not a regular file.")


def _read(
    description: str, tensors: dict[str, Array], version: int, classes: Mapping[str, Any]
) -> Any:
    node = json.loads(description)
    if version < FORMAT_VERSION:
        converter = Converter(tensors)
        node, tensors = converter.convert(node), converter.tensors
    if node["type"] != "model":
        raise ValueError("it holds no estimator")
    return Reading(partial(read_model, classes), tensors).value(node)


def _described(model: Any) -> tuple[str, dict[str, Array]]:
    """Read back at once, so that a model which edits have broken replaces no sound file."""
    classes = {}

    def write_and_note(part: Any, path: str, file: Writing) -> Any:
        classes[type(part).__name__] = type(part)
        return write_model(part, path, file)

    file = Writing(write_and_note)
    description = json.dumps(file.value(model, "model"), allow_nan=False)
    try:
        _read(description, file.tensors, FORMAT_VERSION, classes)
    except _FAULTS as error:
        raise ValueError(f"Cannot save a model whose attributes disagree: {error}") from error
    return description, file.tensors


def save(model: Any, path: str | os.PathLike[str]) -> None:
    # Before resolving: the link /dev/stdout can lead to a pipe that has no path.
    _require_replaceable(Path(path))
    description, tensors = _described(model)
    content = safetensors.numpy.save(
        tensors,
        {
            "format": "eigencoder",
            "format_version": str(FORMAT_VERSION),
            "library_version": __version__,
            "model": description,
            "crc32": _checksum(description, tensors),
        },
    )
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], classes: Mapping[str, Any]) -> Any:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is cut short (truncated), damaged, or not a model file: {error}"
        ) from error
    version = metadata.get("format_version", "")
    if metadata.get("format") != "eigencoder" or not version.isdecimal():
        raise ValueError(f"{path} is not an eigencoder model file.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}; eigencoder {__version__} reads up to "
            f"version {FORMAT_VERSION}. Upgrade eigencoder."
        )
    try:
        model = _read(metadata["model"], tensors, int(version), classes)
        if _checksum(metadata["model"], tensors) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
    except _FAULTS as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    return model
