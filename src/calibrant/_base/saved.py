"""The one loader of saved objects: JSON whose "schema" names a kind and a version, such as calibrant.calibrator/1."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from calibrant._base.errors import InputError
from calibrant._base.types import PathLike
from calibrant._base.wording import quoted, reason_of, shortened

_T = TypeVar("_T")
_MOST_BYTES = 1 << 30  # Several times the largest matrix that can be fitted, or the fullest accumulator.


class SavedFormat(NamedTuple):
    """A kind of saved object, the newest version that this release reads, and how to make one afresh."""

    kind: str
    version: int
    remake: str

    @property
    def schema(self) -> str:
        return f"calibrant.{self.kind}/{self.version}"

    def damaged(self, why: object) -> InputError:
        problem = f"the {self.kind} is damaged ({shortened(str(getattr(why, 'problem', why)), 200)})"
        return InputError(problem, f"Restore the file, or {self.remake}.")

    def check(self, schema: object) -> None:
        """Refuse another kind of object, or a later version of this one."""
        kind, _, version = str(schema).partition("/")
        if kind != f"calibrant.{self.kind}":
            article = "an" if self.kind[0] in "aeiou" else "a"
            raise InputError(f"it is not {article} {self.kind}", "Give a file that its `save` or `-o` wrote.")
        if version not in map(str, range(1, self.version + 1)):
            problem = f"its format, {quoted(schema)}, is newer than this release reads ({self.schema})"
            raise InputError(problem, "Upgrade Calibrant.")

    def kind_in(self, path: PathLike) -> str | None:
        """The kind of saved object that a file holds, if any."""
        with self._naming(path):
            schema = msgspec.json.decode(_read(Path(path).expanduser()), type=_Heading).schema
        family, _, kind = str(schema).partition("/")[0].partition(".")
        return kind if family == "calibrant" else None

    def load(self, path: PathLike, build: Callable[[bytes], _T]) -> _T:
        """What `build` makes of the file's JSON, once its schema is checked."""
        with self._naming(path):
            text = _read(Path(path).expanduser())
            self.check(msgspec.json.decode(text, type=_Heading).schema)
            return build(text)

    @contextmanager
    def _naming(self, path: PathLike) -> Iterator[None]:
        """Whatever goes wrong names the file."""
        try:
            yield
        except InputError as error:
            raise error.at(str(path)) from None
        except OSError as error:
            raise InputError(f"it cannot be read ({reason_of(error)})", place=str(path)) from None
        except (ValueError, OverflowError, RecursionError) as error:
            raise self.damaged(error).at(str(path)) from None


class _Heading(msgspec.Struct):
    schema: Any = None


def _read(path: Path) -> bytes:
    """In UTF-8. Another kind of file is not read to its end."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(start := file.read(256))
        if not start.decode(encoding, "ignore").lstrip().startswith("{"):
            return b"{}"
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES >> 20} MB")
        text = start + file.read()
    return text if encoding == "utf-8" else text.decode(encoding).encode()
