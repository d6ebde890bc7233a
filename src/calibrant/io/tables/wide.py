"""The hint for a table that has a column of scores for each of several models."""

import shlex
from contextlib import suppress

import numpy as np

from calibrant._base.errors import InputError, by_route, option
from calibrant._base.wording import listed, printable
from calibrant.io.options import ReadOptions
from calibrant.io.tables.cells import as_numbers, is_flat
from calibrant.io.tables.evidence import correlation
from calibrant.io.tables.source import Batch, Source

_LEAST_CORRELATION = 0.3


def hint_at_models(error: InputError, source: Source, rows: Batch, options: ReadOptions) -> None:
    """Where one column is proposed as the probabilities, name the others that rise and fall with it."""
    shares = {}
    for name in source.data_names if error.retry.get("probs") in source.names else ():
        with suppress(InputError):
            values = as_numbers(rows.columns[name], name) if is_flat(rows.columns[name]) else np.empty(0)
            if ((values > 0) & (values < 1)).sum() > 0.2 * len(values) and not ((values < 0) | (values > 1)).any():
                shares[name] = np.nan_to_num(values, nan=0.5)
    if (first := shares.get(error.retry.get("probs", ""))) is None:
        return
    names = [name for name, values in shares.items() if correlation(first, values) > _LEAST_CORRELATION]
    if len(names) > 1:
        keywords = {"models": ",".join(names), "label": options.label, "label_file": options.label_file} | error.retry
        given = [option(name, value) for name, value in keywords.items() if value is not None and name != "probs"]
        command = " ".join(["calibrant compare", shlex.quote(printable(str(source.path))), *given])
        call = f"cb.compare(cb.read_models(..., {', '.join(given)}))"
        error.remedy += f" If {listed(names, 5)} are models, compare them: `{by_route(call, call, command)}`."
