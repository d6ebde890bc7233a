"""NumPy, safetensors and PyTorch files. None of them is allowed to run code."""

import dataclasses
import pickle
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import polars as pl

from calibrant._base.errors import InputError
from calibrant._base.types import Array
from calibrant._base.wording import quoted
from calibrant.data.arrays import is_tensor, to_array
from calibrant.io.files import Data, check_archive, opened
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import BARE, Batch, Column, Slicing, Source, Span, counted_from_zero, from_columns


def _pickled(conversion: str) -> InputError:
    problem = "it holds pickled objects, and loading those can run any code"
    return InputError(problem, f"If you trust it, convert it in Python: {conversion}")


def refuse_pickle(path: Path, data: Data, _: ReadOptions) -> NoReturn:
    raise _pickled(
        f"pandas.read_pickle({str(path)!r}).to_csv('predictions.csv') for a data frame, or "
        f"numpy.savez('predictions.npz', **pandas.read_pickle({str(path)!r})) for a dictionary of arrays."
    )


@contextmanager
def _refusing_objects(conversion: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "allow_pickle" in str(error) or "Python objects" in str(error):
            raise _pickled(conversion) from None
        raise


def _column(array: Array, name: str) -> Column:
    """An array in a type that both Polars and the kernels have."""
    array = np.atleast_1d(array)
    kind = array.dtype.kind
    if kind == "c" or (kind == "V" and "float" not in array.dtype.name):
        raise InputError(f"{quoted(name)} is of type {array.dtype}", "Save it as real numbers or as text.")
    if kind == "S":
        array = np.char.decode(array, "utf-8", "backslashreplace")
    if kind in "US" and array.shape[1:] in ((), (1,)):
        return pl.Series(array.ravel())
    if kind in "Mm" and array.dtype.str[1:] not in ("M8[D]", "M8[ns]", "m8[ns]"):
        return array.astype(f"{kind}8[us]")
    if array.dtype.char == "g":
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _from_arrays(path: Path, names: Sequence[str], load: Callable[[str], Array]) -> Source:
    return from_columns(path, names, lambda name: _column(load(name), name))


def _bare(path: Path, array: Array) -> Source:
    if array.dtype.names:
        return _from_arrays(path, array.dtype.names, array.__getitem__)
    return dataclasses.replace(_from_arrays(path, [BARE], lambda _: array), is_array=True)


def _mapped(path: Path) -> Source:
    def mapped() -> Array:
        return np.atleast_1d(np.asarray(np.lib.format.open_memmap(path, mode="r")))

    def load(span: Span, names: Sequence[str], _: Collection[str]) -> Batch:
        # Each span maps the file anew, so that its pages are let go with it.
        columns = _bare(path, mapped()[span.first : span.first + span.rows]).load(names).columns
        return Batch(path, columns, counted_from_zero(path, span.first))

    return dataclasses.replace(_bare(path, array := mapped()), slicing=Slicing(array.__len__, load))


def open_npy(path: Path, data: Data, _: ReadOptions) -> Source:
    with _refusing_objects(f"numpy.save('plain.npy', numpy.load({str(path)!r}, allow_pickle=True).tolist())"):
        if isinstance(data, Path):
            return _mapped(path)
        return _bare(path, np.lib.format.read_array(opened(data)))


def open_npz(path: Path, data: Data, _: ReadOptions) -> Source:
    def load(name: str) -> Array:
        trusting = f"numpy.load({str(path)!r}, allow_pickle=True)"
        conversion = f"numpy.savez('plain.npz', **{{k: v.tolist() for k, v in {trusting}.items()}})"
        with _refusing_objects(conversion), opened(data) as file, np.lib.npyio.NpzFile(file) as archive:
            return np.asarray(archive[name])

    check_archive(data)
    with opened(data) as file, np.lib.npyio.NpzFile(file) as archive:
        return _from_arrays(path, archive.files, load)


def open_safetensors(path: Path, data: Data, _: ReadOptions) -> Source:
    if not isinstance(data, Path):
        raise InputError("safetensors are read from a plain file only", "Unpack it first.")
    file = import_module("safetensors").safe_open(data, framework="numpy")

    def load(name: str) -> Any:
        if file.get_slice(name).get_dtype().startswith(("BF", "F8")):
            import_module("ml_dtypes")  # It teaches NumPy these types, and takes most of a second.
        return file.get_tensor(name)

    return _from_arrays(path, file.keys(), load)


def open_torch(path: Path, data: Data, _: ReadOptions) -> Source:
    try:
        torch = import_module("torch")
    except ImportError:
        raise InputError("reading it needs PyTorch", "Install torch, or save the tensors as .safetensors.") from None
    if torch.__version__ < "2.6":  # PyTorch compares this string as a version.
        raise InputError("before version 2.6, PyTorch's weights-only loader can run code", "Upgrade torch.")
    check_archive(data)
    try:
        can_map = isinstance(data, Path) and zipfile.is_zipfile(data)
        given = data if isinstance(data, Path) else opened(data)
        content = torch.load(given, map_location="cpu", weights_only=True, mmap=can_map)
    except pickle.UnpicklingError:
        trusting = f"torch.load({str(path)!r}, weights_only=False)"
        raise _pickled(f"torch.save({{k: torch.as_tensor(v) for k, v in {trusting}.items()}}, 'plain.pt')") from None

    def column(value: Any) -> Array:
        if getattr(value, "dtype", None) == torch.bfloat16:
            value = value.detach().view(torch.uint16).numpy().view(import_module("ml_dtypes").bfloat16)
        return to_array(value, str(path))

    if not isinstance(content, (Mapping, tuple, list)):
        return _bare(path, column(content))
    if isinstance(content, list) and content:  # An item for each batch, as Lightning's predict gives.
        if all(isinstance(item, Mapping) and item.keys() == content[0].keys() for item in content):
            content = {key: [item[key] for item in content] for key in content[0]}
        elif all(isinstance(item, tuple) for item in content):
            content = [list(items) for items in zip(*content, strict=True)]
    items = {
        str(key): value for key, value in (content.items() if isinstance(content, Mapping) else enumerate(content))
    }
    batched = _batched(items)
    return _from_arrays(
        path, list(items), lambda name: column(torch.cat(items[name]) if name in batched else items[name])
    )


def _batched(items: Mapping[str, Any]) -> list[str]:
    """The lists that hold a tensor for each batch, as a loop over a data loader collects them.

    Batches are of one size but for the last. Where all is of one shape, the items could as well be rows or images.
    """
    lists = {
        name: value
        for name, value in items.items()
        if isinstance(value, (list, tuple)) and value and all(is_tensor(item) and item.ndim for item in value)
    }
    if len(sizes := {tuple(map(len, value)) for value in lists.values()}) != 1:
        return []
    *full, last = sizes.pop()
    axes = {value[0].ndim for value in lists.values()}
    is_short = bool(full) and last < full[0] and (len(lists) > 1 or axes != {1})
    return list(lists) if len(set(full)) <= 1 and (is_short or (len(axes) > 1 and set(full) <= {last})) else []
