"""How much a file may hold. Each limit is far above real use, and is met before the memory is spent."""

import zipfile

from calibrant.predictions import InputError
from calibrant.readers.formats.data import Data, opened, size_of

MOST_COLUMNS = 300_000
MOST_NESTING = 64
MOST_RECORD_CELLS = 1 << 27
FREELY_UNPACKED = 1 << 30  # Bytes. Above this, a file may unpack to MOST_RATIO times its size.
MOST_RATIO = 200


def check_unpacked(size: float, data: Data, remedy: str = "If it is sound, save it uncompressed.") -> None:
    most = max(FREELY_UNPACKED, MOST_RATIO * size_of(data))
    if size > most:
        raise InputError(f"it unpacks to more than {most:,} bytes", remedy)


def check_archive(data: Data) -> None:
    with opened(data) as file:
        if zipfile.is_zipfile(file):
            check_unpacked(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), data)


def check_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f"it has more than {MOST_COLUMNS:,} columns", "Save so many classes as an array.")


def check_records(count: int, keys: int) -> None:
    if count * keys > MOST_RECORD_CELLS:
        problem = f"its {count:,} records have {keys:,} keys among them, which makes over {MOST_RECORD_CELLS:,} cells"
        raise InputError(problem, "Give each record the same few keys, or save the table as Parquet.")


def too_deep() -> InputError:
    return InputError(f"it is nested more than {MOST_NESTING} deep", "Save a flat table.")
