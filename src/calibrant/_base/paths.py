"""Files and folders: writing whole or not at all, and a home for caches."""

import os
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calibrant._base.errors import InputError
from calibrant._base.types import PathLike
from calibrant._base.wording import reason_of


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path to write to, which takes the place of `path` only if the block succeeds."""
    target = Path(path).expanduser()
    is_stream = target.exists() and not target.is_file()  # Such as /dev/stdout, which must not be replaced.
    if not is_stream:
        target = target.resolve()
    scratch = target if is_stream else target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        yield scratch
        if not is_stream:
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
    except (BrokenPipeError, InputError):
        raise
    except Exception as error:
        # A library that fails to write often fails again, in a way of its own, as it tidies up.
        if (cause := _system_error(error)) is None:
            raise
        problem = f"it cannot be written ({reason_of(cause)})"
        raise InputError(problem, "Check that its folder exists and has room.", place=str(path)) from error
    finally:
        if not is_stream and os.path.exists(scratch):
            scratch.unlink()


def _system_error(error: BaseException | None) -> OSError | None:
    return error if error is None or isinstance(error, OSError) else _system_error(error.__context__)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def private_folder() -> Path | None:
    """A lasting temporary folder that only this user can change, as caches hold code. None if there is none."""
    if sys.platform == "win32":
        return None
    try:
        folder = Path(tempfile.gettempdir(), f"calibrant-{os.geteuid()}")
        around = folder.parent.stat().st_mode
        if around & (stat.S_IWGRP | stat.S_IWOTH) and not around & stat.S_ISVTX:
            return None  # Others could swap the folder for one of their own.
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    is_private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077
    return folder if is_private else None


def house_matplotlib() -> None:
    """Call before importing Matplotlib, which otherwise complains, and lists every font again in each process."""
    home = Path(os.path.expanduser("~"))
    config, cache = (
        Path(os.environ.get(f"XDG_{use.upper()}_HOME") or home / f".{use}", "matplotlib") for use in ("config", "cache")
    )
    is_housed = _can_write(config) and (_can_write(cache) or (config / "matplotlibrc").exists())  # Keep their style.
    if not is_housed and "MPLCONFIGDIR" not in os.environ and (folder := private_folder()):
        os.environ["MPLCONFIGDIR"] = str(folder / "matplotlib")


def _can_write(folder: Path) -> bool:
    """Whether a folder can be written to, or made."""
    return os.access(next(filter(os.path.exists, [folder, *folder.parents]), folder), os.W_OK)
