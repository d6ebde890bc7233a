"""Parsed pieces kept on disk, for work that passes over a text file several times."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from calibrant.readers.sources import Batch
from calibrant.readers.streaming.pieces import Piece


class Spool:
    """The folder is private to this process, which so unpickles only what it wrote."""

    def __init__(self, folder: Path) -> None:
        self._folder = TemporaryDirectory(".part", ".", folder)
        self._emptied: dict[Piece, Batch] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def get(self, piece: Piece, load: Callable[[Piece], Batch]) -> Batch:
        path = Path(self._folder.name, f"{piece.file}-{piece.first}")
        if piece in self._emptied:
            with path.open("rb") as file:
                return replace(self._emptied[piece], columns=pickle.load(file))
        batch = load(piece)
        with path.open("wb") as file:
            pickle.dump(batch.columns, file, pickle.HIGHEST_PROTOCOL)
        self._emptied[piece] = replace(batch, columns={})
        return batch
