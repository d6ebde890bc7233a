"""The one ordered list of formats. A format's module is loaded only once a file may be in it."""

import errno
import pkgutil
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol

import polars as pl

from calibrant._base.errors import InputError, option
from calibrant._base.types import Paths
from calibrant._base.wording import reason_of
from calibrant.data.predictions import Predictions
from calibrant.io.files import File, check_columns, expand, size_of
from calibrant.io.log_options import is_for_logs, names_scores
from calibrant.io.options import ReadOptions
from calibrant.io.tables.source import Source, in_partition, is_wanted, stacked

_JSON, _JSON_STARTS = (".json", ".jsonl", ".ndjson"), (b"{", b"[")
Log = dict[str, Predictions]  # By kind of confidence, the default first.
_WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
REPLY_FIELDS = ("response", "reply", "completion", "output", "generation", "model_output", "model_response")
SAMPLE_FIELDS = ("samples", "responses", "replies", "completions", "generations")
LOGPROB_FIELDS = ("token_logprobs", "top_logprobs", "logprobs")
_SCORE = re.compile(r"(?:^|_)(?:conf|confidence|prob[as]?|probabilit(?:y|ies)|logits?)(?![a-z])", re.I)


class Format(Protocol):
    """A way in which predictions are stored."""

    @property
    def endings(self) -> tuple[str, ...]: ...

    def recognises(self, file: File, options: ReadOptions) -> bool: ...

    def open(self, files: Sequence[File], options: ReadOptions) -> Source | Log:
        """These files as one set of rows."""


class TableFormat(NamedTuple):
    """A format that is known by its endings or, where the ending says nothing, by its first bytes."""

    opener: str
    endings: tuple[str, ...]
    starts: tuple[bytes, ...] = ()

    def recognises(self, file: File, options: ReadOptions) -> bool:
        return file.ending in self.endings if file.ending in ENDINGS else file.start.startswith(self.starts)

    def open(self, files: Sequence[File], options: ReadOptions) -> Source:
        return stacked([self._open(file, options) for file in files], lambda name: is_wanted(name, options))

    def _open(self, file: File, options: ReadOptions) -> Source:
        with _blaming(file.path):
            if not file.is_stored:
                raise InputError("there is no such file")
            if not size_of(data := file.unpacked()):
                raise InputError("it is empty")
            source: Source = pkgutil.resolve_name(f"calibrant.io.{self.opener}")(file.path, data, options)
            check_columns(len(source.names))
        blamed, slicing = _blaming(file.path), source.slicing if isinstance(data, Path) else None
        slicing = slicing and replace(slicing, count=blamed(slicing.count), load=blamed(slicing.load))
        return replace(source, loader=blamed(source.load), slicing=slicing, file=file)


class ForeignFormat(NamedTuple):
    """A format that is not read. `export` says how to convert it, with a place for the file's path."""

    name: str
    endings: tuple[str, ...]
    starts: tuple[bytes, ...]
    export: str

    def recognises(self, file: File, options: ReadOptions) -> bool:
        return file.is_stored and (file.ending in self.endings or file.start.startswith(self.starts))

    def open(self, files: Sequence[File], options: ReadOptions) -> NoReturn:
        raise files[0].error(f"it is {self.name}, which is not read", self.export.format(str(files[0].path)))


class LogFormat(NamedTuple):
    """A language model's log, whose module has a NAME, the OPTIONS that it takes, `recognises` and `read`."""

    module: str
    endings: tuple[str, ...] = _JSON

    @property
    def reader(self) -> Any:
        return import_module(f"calibrant.io.logs.{self.module}")

    def recognises(self, file: File, options: ReadOptions) -> bool:
        # Whatever its encoding, JSON's first character that is not a space or a mark is a bracket.
        may_be = (
            file.ending in self.endings
            if file.ending in ENDINGS
            else file.start.lstrip(b"\0\t\n\r \xef\xbb\xbf\xfe\xff").startswith((*_JSON_STARTS, b"PK"))
        )
        return may_be and bool(file.start) and bool(self.reader.recognises(file, options))

    def open(self, files: Sequence[File], options: ReadOptions, name: str = "", unread: Sequence[File] = ()) -> Log:
        from calibrant.io.logs.reading import read_log

        return read_log(self.reader, files, options, name or str(files[0].name), unread)


_IN_R = "Export it in R: write.csv({}, 'predictions.csv', row.names = FALSE)"
_IN_PYTHON = "Export it in Python: {}.to_csv('predictions.csv', index=False)"
_FOREIGN = (
    ForeignFormat("an R object", (".rds",), (b"X\n\0\0\0",), _IN_R.format("readRDS({!r})")),
    ForeignFormat("an R workspace", (".rdata", ".rda"), (b"RDX2\n", b"RDX3\n"), _IN_R.format("get(load({!r}))")),
    ForeignFormat("a Stata file", (".dta",), (b"<stata_dta>",), _IN_PYTHON.format("pandas.read_stata({!r})")),
    ForeignFormat("an SPSS file", (".zsav",), (b"$FL2", b"$FL3"), _IN_PYTHON.format("pandas.read_spss({!r})")),
    ForeignFormat(
        "a SAS file",
        (".sas7bdat", ".xpt"),
        (b"HEADER RECORD*******",),
        _IN_PYTHON.format("pandas.read_sas({!r}, encoding='latin-1')"),
    ),
    ForeignFormat(
        "a MATLAB file",
        (".mat",),
        (b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file"),
        "Export it in MATLAB: writetable(struct2table(load({!r})), 'predictions.csv')",
    ),
    ForeignFormat(
        "an HDF5 file",
        (".h5", ".hdf5"),
        (b"\x89HDF",),
        "Export it in Python: numpy.savez('predictions.npz', **h5py.File({0!r})) for arrays, "
        "or pandas.read_hdf({0!r}).to_csv('predictions.csv') for a data frame.",
    ),
    ForeignFormat(
        "an SQLite database",
        (),
        (b"SQLite format 3\0",),
        "Export a table: sqlite3 -header -csv {!r} 'select * from TABLE' > predictions.csv",
    ),
    ForeignFormat("a ZIP archive", (".zip",), (), "Unpack it, and name what it holds: python -m zipfile -e {!r} ."),
    ForeignFormat("a bzip2 file", (".bz2",), (), "Unpack it: bzip2 -dk {!r}"),
    ForeignFormat("an xz file", (".xz",), (b"\xfd7zXZ\0",), "Unpack it: xz -dk {!r}"),
    ForeignFormat("a Zstandard file", (".zst",), (b"\x28\xb5\x2f\xfd",), "Unpack it: zstd -d {!r}"),
)
_TABLES = (
    TableFormat("tables.columnar:open_parquet", (".parquet", ".pq"), (b"PAR1",)),
    TableFormat("tables.columnar:open_arrow", (".arrow", ".feather", ".ipc"), (b"ARROW1", b"\xff\xff\xff\xff")),
    TableFormat("tables.json_tables:open_json", _JSON, _JSON_STARTS),
    TableFormat("tables.workbooks:open_workbook", _WORKBOOKS),
    TableFormat("arrays:open_npy", (".npy",), (b"\x93NUMPY",)),
    TableFormat("arrays:open_npz", (".npz",), (b"PK\x03\x04",)),
    TableFormat("arrays:open_safetensors", (".safetensors",)),
    TableFormat("arrays:open_torch", (".pt", ".pth")),
    TableFormat(
        "arrays:refuse_pickle",
        (".pkl", ".pickle", ".p", ".joblib"),
        (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    ),
    TableFormat("tables.text:open_text", (".csv", ".tsv"), (b"",)),
)
_LOGS = (
    LogFormat("inspect_ai", (*_JSON, ".eval")),
    LogFormat("last_exam"),
    LogFormat("harness"),
    LogFormat("openai_api"),
    LogFormat("plain"),
)
FORMATS: tuple[Format, ...] = (*_FOREIGN, *_LOGS, *_TABLES)
ENDINGS = {ending for known in FORMATS for ending in known.endings}


def format_of(file: File, options: ReadOptions) -> Format:
    """The first format that recognises a file, or else delimited text."""
    return next((known for known in FORMATS if known.recognises(file, options)), _TABLES[-1])


def named_files(paths: Paths) -> list[File]:
    """The files and folders that paths and patterns name. `-` is standard input."""
    files = list(map(File.at, expand(paths)))
    check_named_once(files)
    return files


def check_named_once(files: Sequence[File]) -> None:
    path, count = Counter(file.path.resolve() for file in files).most_common(1)[0]
    if count > 1:
        raise InputError("it is named twice, so its rows would count twice", "Name it once.", place=str(path))


def possible_logs(folder: Path, options: ReadOptions) -> list[File]:
    """The files in a folder, at any depth, that may be logs. The file of labels is not one."""
    key = None if options.label_file is None else Path(options.label_file).expanduser().resolve()
    endings = {ending for log in _LOGS for ending in log.endings}
    shown = (
        path
        for path in sorted(folder.rglob("*"))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    return [
        file
        for path in shown
        if (file := File(path, path)).ending in endings and path.is_file() and path.resolve() != key
    ]


def open_tables(named: Sequence[File], options: ReadOptions) -> Source:
    """Tables or arrays as one, whatever else they might be. A folder stands for the parts of a table in it."""
    open_file = partial(_open_file, options=options)
    if len(named) == 1 and not named[0].path.is_dir() and not (options.by and "=" in str(named[0].path.absolute())):
        return open_file(named[0])
    from calibrant.io.tables.folders import partitions_of, parts_of

    files = [part for f in named for part in (parts_of(f.path, options, open_file) if f.path.is_dir() else [f])]
    check_named_once(files)
    sources = list(map(in_partition, map(open_file, files), partitions_of(files, named, options.by)))
    return stacked(sources, lambda name: is_wanted(name, options))


def _open_file(file: File, options: ReadOptions) -> Source:
    known: tuple[TableFormat | ForeignFormat, ...] = (*_FOREIGN, *_TABLES)
    return next((table for table in known if table.recognises(file, options)), _TABLES[-1]).open([file], options)


def open_table(paths: Paths, options: ReadOptions | None = None) -> Source:
    return open_tables(named_files(paths), options or ReadOptions())


def check_sheet(paths: Sequence[Path], options: ReadOptions) -> None:
    if options.sheet is not None and not any(File(path, path).ending in _WORKBOOKS for path in paths):
        raise InputError(
            f"{option('sheet')} is for workbooks, and this is not one", "Leave it out.", place=str(paths[0])
        )


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong. Each format's library has errors of its own for a damaged file."""
    try:
        yield
    except InputError as error:
        raise error.at(str(path)) from None
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            remedy = "Free some, or save it as Parquet, Arrow, NPY or CSV, which need not fit in memory."
            raise InputError("there is not enough memory to read it", remedy, place=str(path)) from None
        reason = reason_of(error) if isinstance(error, Exception) else "it is damaged"
        remedy = "Check that it is whole, and in the format that its ending names."
        remedy += " If so, memory ran out." * (not isinstance(error, Exception))  # Polars then panics too.
        raise InputError(f"it cannot be read ({reason})", remedy, place=str(path)) from error


def has_scores(names: Iterable[str], options: Any) -> bool:
    """Whether records with these fields hold their own numbers, by their names or by the options."""
    return names_scores(options) or any(map(_SCORE.search, names))


def may_hold_replies(names: Sequence[str], options: Any) -> bool:
    """Whether a table with these columns may be a log. Only its cells can tell."""
    if options.reply or options.samples or options.logprobs:
        return True
    has_replies = any(
        re.sub(r"[\s.-]+", "_", name.strip().lower()) in (*REPLY_FIELDS, *SAMPLE_FIELDS) for name in names
    )
    return has_replies and (is_for_logs(options) or not has_scores(names, options))
