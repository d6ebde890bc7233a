"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calibrant.predictions.errors import InputError

PathLike = str | os.PathLike[str]


def reason_of(error: BaseException) -> str:
    """A library's or the system's error, in one short line."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".")[:200]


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
        raise InputError(problem, "Check that its folder exists and has room.", argument=str(path)) from error
    finally:
        if not is_stream and os.path.exists(scratch):
            scratch.unlink()


def _system_error(error: BaseException | None) -> OSError | None:
    return error if error is None or isinstance(error, OSError) else _system_error(error.__context__)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
