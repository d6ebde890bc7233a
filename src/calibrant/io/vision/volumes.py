"""One case's file as an array, and as one that lies voxel for voxel on another."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from calibrant._base.errors import InputError, needing, option
from calibrant._base.types import Array
from calibrant._base.wording import listed, reason_of
from calibrant._kernels.jit import blocks
from calibrant.data.names import is_usual
from calibrant.io.files import File

ENDINGS = ".npz", ".npy", ".nii"
NNUNET_KEYS = "probabilities", "softmax"  # In its versions 2 and 1.
_MOST_SHIFT = 0.05  # Of a voxel. Headers hold single precision, and each library rounds it in its own way.


class Volume(NamedTuple):
    """Values as they are stored, which stand for `slope * values + intercept`.

    Only a NIfTI file has an `affine`, and only an array in an archive has a `key`.
    """

    path: Path
    values: Array
    affine: Array | None = None
    slope: float = 1.0
    intercept: float = 0.0
    key: str = ""

    def scaled(self, part: Array) -> Array:
        """Some of the values as what they stand for."""
        if (self.slope, self.intercept) == (1, 0):
            return part if part.dtype.isnative else part.astype(part.dtype.newbyteorder())
        return part * np.float64(self.slope) + self.intercept

    def error(self, problem: str, remedy: str = "") -> InputError:
        return InputError(problem, remedy, place=str(self.path))

    def oriented_as(self, affine: Array) -> "Volume":
        """With its axes flipped and reordered to run as those of `affine` do. No value is interpolated."""
        from nibabel import orientations

        with _blaming(self.path):
            change = orientations.ornt_transform(*map(orientations.io_orientation, (self.affine, affine)))
        values = self.values.reshape(self.values.shape + (1,) * (3 - self.values.ndim))
        moved = self.affine @ orientations.inv_ornt_aff(change, values.shape)
        return self._replace(values=orientations.apply_orientation(values, change), affine=moved)

    def placed_on(self, other: "Volume") -> "Volume":
        """On the other's grid. Unless both have an affine, only their shapes can be checked."""
        if self.affine is None or other.affine is None:
            return self
        own = self if np.array_equal(self.affine, other.affine) else self.oriented_as(other.affine)
        shape, wanted = ((*volume.values.shape, 1, 1)[:3] for volume in (own, other))
        if shape != wanted:
            problem = f"its shape is {self.values.shape}, and that of {other.path} is {other.values.shape}"
            raise self.error(problem, "Resample it to the labels' grid, with any classes on its last axis.")
        corners = np.array([[*(np.array(corner) * shape), 1] for corner in np.ndindex(2, 2, 2)])
        shift = np.linalg.norm(corners @ (own.affine - other.affine).T, axis=1).max()
        if not shift <= _MOST_SHIFT * np.linalg.norm(other.affine[:3, :3], axis=0).min():
            problem = (
                f"its affine differs from that of {other.path}, so that their voxels lie up to {shift:.3g} mm apart"
            )
            raise self.error(
                problem, "Resample it to the labels' grid or, if it is on that grid, give it their affine."
            )
        return own


def read_volume(path: Path, key: str | None = None, roles: tuple[str, ...] = ()) -> Volume:
    """Of several arrays in an archive, the one called `key`, or else the one with a usual name for these roles."""
    ending = File(path, path).ending
    with _blaming(path):
        if ending == ".nii":
            volume = _read_nifti(path)
        elif ending == ".npy":
            volume = Volume(path, np.load(path))
        else:
            with np.load(path) as archive:
                key = _chosen_key(archive.files, key, roles)
                volume = Volume(path, archive[key], key=key)
        if volume.values.dtype.kind not in "biuf" or volume.values.ndim < 2 or not volume.values.size:
            raise InputError(f"it holds {volume.values.dtype} of shape {volume.values.shape}, which is not an image")
    return volume


def _chosen_key(names: list[str], key: str | None, roles: tuple[str, ...]) -> str:
    own = NNUNET_KEYS if "probs" in roles else ()
    usual = [name for name in names if name in own or any(is_usual(name, role) for role in roles)]
    found = [key] if key in names else [] if key else names if len(names) == 1 else usual
    if len(found) != 1:
        raise InputError(f"it holds {listed(names)}", f"Name the array with {option(roles[0])}.")
    return found[0]


def _read_nifti(path: Path) -> Volume:
    try:
        with needing("nifti"):
            import nibabel
            from isal import igzip
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None
    image = nibabel.load(path)
    stored = image.dataobj
    if path.suffix.lower() != ".gz":
        values = np.asarray(stored.get_unscaled())
    else:  # Unpacking is most of the work. ISA-L does it in a fraction of zlib's time, and here with no second copy.
        values = np.empty(stored.shape, stored.dtype, "F")
        room = values.T.reshape(-1).view(np.uint8)
        with igzip.open(path) as stream:
            stream.seek(stored.offset)
            if sum(stream.readinto(room[part]) for part in blocks(0, len(room), 1)) < len(room):
                raise EOFError("it ends too soon")
            stream.read(1)  # The checksum is at the end.
    return Volume(path, values, image.affine, float(stored.slope), float(stored.inter))


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error.at(str(path)) from None
    except MemoryError:
        raise InputError("there is not enough memory to read it", place=str(path)) from None
    except Exception as error:  # Each library has errors of its own for a damaged file.
        problem = f"it cannot be read ({reason_of(error)})" if path.exists() else "there is no such file"
        raise InputError(problem, "Check that it is whole." if path.exists() else "", place=str(path)) from error
