"""Text that stays text when a spreadsheet opens it."""

from collections.abc import Mapping, Sequence

import polars as pl

# What a spreadsheet would run, unless it is a plain number such as -3.5, -3,5 or -20%, or a sign alone.
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
_HARMLESS = r"^\s*[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*%?\s*$|^ *[+-]+ *$"


def defused(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
    return pl.when(is_formula).then("'" + text).otherwise(text)


def as_meant(text: pl.Series) -> pl.Series:
    """Without the apostrophe of `defused`, so that an id such as -a1 is the same in a file and in our copy of it."""
    return text.str.replace(r"^'([=+\-@])", "$1") if text.str.starts_with("'").any() else text


def csv_text(records: Sequence[Mapping[str, object]]) -> str:
    frame = pl.DataFrame(records, infer_schema_length=None).fill_nan(None)
    texts = (defused(pl.col(name)).alias(name) for name, dtype in frame.schema.items() if dtype == pl.String)
    return frame.with_columns(texts).write_csv().removesuffix("\n")
