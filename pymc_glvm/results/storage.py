"""A fit as one netCDF file. docs/storage.md describes the format."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import h5netcdf
import h5py
import numpy as np

from pymc_glvm.errors import DataError, ModelError
from pymc_glvm.families.base import Family
from pymc_glvm.progress import progress
from pymc_glvm.results import chunks
from pymc_glvm.results.codec import Decoder, Encoder
from pymc_glvm.results.family_record import FamilySource, family_record, rebuild_family
from pymc_glvm.results.fit import Fit

FORMAT = "pymc_glvm.Fit"
VERSION = 2


def save(fit: Fit, path: str | os.PathLike[str], include_data: bool = True) -> None:
    """Write beside `path` and then rename, so that a failure leaves any earlier file whole."""
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{str(path)!r} is a folder. Name a file, such as 'fit.nc'.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {str(path.parent)!r} does not exist. Create it first.")
    encode, plain = Encoder(), fit._settled(include_data)
    content = {"fit": encode(replace(plain, origin=None)), "labels": fit.structure.table.labels}
    if fit.origin is not None:
        own = vars(fit.origin._settled(include_data))
        differing = ("values", "shown", "record", "uncertainty", "mc_errors", "progress")
        content["unrotated"] = encode({name: own[name] for name in differing})
    content["families"] = [encode(family_record(family)) for family in encode.families]
    manifest = np.frombuffer(json.dumps(content, allow_nan=False).encode(), np.uint8)

    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("x+b") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            _write(stream, plain, [manifest, *encode.arrays])
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], families: Iterable[FamilySource] = ()) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path
        The file.
    families
        Your own families, if the model used any: their classes, or instances of them.
    """
    sources = list(families) if isinstance(families, Iterable) else [families]
    for source in sources:
        if not issubclass(source if isinstance(source, type) else type(source), Family):
            raise ModelError(f"families= takes a list of Family classes, not {source!r}.")
    path = Path(path).expanduser()
    with path.open("rb") as stream, progress("Loading", delay=2):
        try:
            manifest, *arrays = _read(stream, path)
            content, decode = json.loads(manifest.tobytes()), Decoder(arrays)
            decode.families = [
                rebuild_family(sources, **decode(node)) for node in content["families"]
            ]
            fit: Fit = decode(content["fit"])
            if not _is_consistent(fit, content["labels"]):
                raise DataError(_damaged(path))
            if "unrotated" in content:
                fit = replace(fit, origin=replace(fit, **decode(content["unrotated"])))
        except DataError, ModelError:
            raise
        except Exception as error:  # HDF5 reports damage in many ways.
            raise DataError(_damaged(path)) from error
    return fit


def _is_consistent(fit: Fit, labels: list[str]) -> bool:
    """Whether the arrays suit the structure. Compiled code will index them without checking."""
    structure, data, n = fit.structure, fit.local_data, len(labels)
    factors = {factor for item in structure.items for factor in item.factors}
    return (
        structure.table.labels == labels
        and (fit.values.shape, fit.uncertainty.covariance.shape) == ((n,), (n, n))
        and factors <= set(range(structure.n_factors))
        and (
            data is None
            or (
                data.y.shape == (len(structure.items), len(data.index))
                and data.y.is_valid()
                and data.x.shape == (len(structure.covariates), len(data.index))
                and bool(np.isin(data.group, range(structure.n_groups)).all())
            )
        )
    )


def _digest(arrays: list[np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest().encode()


def _write(stream: Any, fit: Fit, arrays: list[np.ndarray]) -> None:
    packed = [k for k, array in enumerate(arrays) if chunks.would_shrink(array)]
    with h5netcdf.File(stream, "w") as file:
        # Text of fixed length lies in the header, which has a checksum; other text does not.
        file.attrs["format"] = np.bytes_(FORMAT)
        file.attrs["format_version"] = VERSION
        file.attrs["library_version"] = np.bytes_(version("pymc-glvm"))
        file.attrs["sha256"] = np.bytes_(_digest(arrays))
        file.attrs["n_arrays"] = len(arrays)
        summary = fit.summary()
        file.dimensions = {"label": len(summary)}
        labels = [label.replace("\0", " ").encode(errors="replace") for label in summary.index]
        file.create_variable("label", ("label",), h5py.string_dtype())[:] = labels
        for name, column in summary.items():
            file.create_variable(name, ("label",), data=column.to_numpy())
        state = file.create_group("state")
        for k, array in enumerate(arrays):
            packing = {"compression": "gzip", "compression_opts": chunks.LEVEL}
            content = packing if k in packed else {"data": array}
            dimensions = {f"axis{axis}_{size}": size for axis, size in enumerate(array.shape)}
            state.dimensions.update(
                {d: n for d, n in dimensions.items() if d not in state.dimensions}
            )
            state.create_variable(f"array{k}", tuple(dimensions), array.dtype, **content)
    with h5py.File(stream, "r+") as file:
        for k in packed:
            chunks.write(file[f"state/array{k}"], arrays[k])


def _read(stream: Any, path: Path) -> list[np.ndarray]:
    foreign = f"{str(path)!r} is not a file that fit.save wrote."
    if stream.read(8) != b"\x89HDF\r\n\x1a\n":
        raise DataError(f"{foreign} Read tables of answers with pandas.")
    with h5py.File(stream, "r") as file:
        if "format" not in file.attrs or not np.array_equal(file.attrs["format"], FORMAT.encode()):
            raise DataError(f"{foreign} Read posterior draws with arviz.from_netcdf.")
        if (found := file.attrs["format_version"].item()) > VERSION:
            raise DataError(
                f"{str(path)!r} is in format {found}, but this version of pymc_glvm reads formats "
                f"up to {VERSION}. Upgrade pymc_glvm."
            )
        count = file.attrs["n_arrays"].item()
        arrays = [chunks.read(file[f"state/array{k}"]) for k in range(count)]
        if _digest(arrays) != file.attrs["sha256"]:
            raise DataError(_damaged(path))
    return arrays


def _damaged(path: Path) -> str:
    return f"{str(path)!r} is damaged or incomplete. Copy it again, or save the fit anew."
