"""One set of predictions, in every format and layout."""

import json

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import reference
import safetensors.numpy
from scipy.special import softmax

Y, LOGITS = reference.classifier(40, 3, temperature=2)
PROBS = softmax(LOGITS, axis=1)
NLL = -np.log(PROBS[np.arange(40), Y]).mean()
PETS = np.array(["dog", "cat", "guinea pig"])
WIDE = pd.DataFrame({"label": PETS[Y], **{f"prob_{pet}": PROBS[:, k] for k, pet in enumerate(PETS)}})


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


ROWS = [list(WIDE), *WIDE.to_numpy().tolist()]
MAPPINGS = [dict(sorted(zip(PETS.tolist(), row, strict=True), key=lambda item: item[1])) for row in PROBS.tolist()]
NAMED = {"label": PETS[Y].tolist()}
RANKED = [[{"label": pet, "score": p} for pet, p in row.items()] for row in MAPPINGS]
WRITERS = {
    "in.csv": lambda path: WIDE.assign(site="north").to_csv(path, index=False),
    "lists.tsv": lambda path: pd.DataFrame({"label": Y, "logits": LOGITS.tolist()}).to_csv(path, sep="\t", index=False),
    "in.tsv.gz": lambda path: WIDE.to_csv(path, sep="\t"),
    "in.pq": lambda path: pl.DataFrame(WIDE.to_dict("list")).cast({"label": pl.Categorical}).write_parquet(path),
    "in.arrow": lambda path: pl.DataFrame({"label": Y, "logits": LOGITS}).write_ipc(path),
    "stream.arrow": lambda path: pl.DataFrame({"label": Y, "logits": LOGITS.tolist()}).write_ipc_stream(path),
    "no ending": lambda path: pl.DataFrame({**NAMED, "probs": MAPPINGS}).write_parquet(path),
    "ranked.parquet": lambda path: pl.DataFrame({**NAMED, "probs": RANKED}).write_parquet(path),
    "lists.csv": lambda path: pd.DataFrame({"label": Y, "probs": PROBS.tolist()}).to_csv(path),
    "arrays.csv": lambda path: pd.DataFrame({"label": Y, "logits": list(LOGITS)}).to_csv(path),
    "scalars.csv": lambda path: pd.DataFrame({"label": Y, "logits": [list(row) for row in LOGITS]}).to_csv(path),
    "mappings.csv": lambda path: pd.DataFrame({**NAMED, "probs": MAPPINGS}).to_csv(path, sep=";"),
    "letters.csv": lambda path: pd.DataFrame({"label": np.array(list("ABC"))[Y], "probs": PROBS.tolist()}).to_csv(path),
    "one-hot.npz": lambda path: np.savez(path, labels=np.eye(3)[Y], probs=PROBS),
    "in.jsonl": lambda path: WIDE.to_json(path, orient="records", lines=True, double_precision=15),
    "mappings.jsonl.gz": lambda path: pd.DataFrame({**NAMED, "probs": MAPPINGS}).to_json(
        path, orient="records", lines=True
    ),
    **{
        f"{orient}.json": lambda path, orient=orient: WIDE.to_json(path, orient=orient, double_precision=15)
        for orient in ("records", "columns", "index", "split", "table")
    },
    "lists.json": lambda path: path.write_text(json.dumps({"model": "b", "y": Y.tolist(), "logits": LOGITS.tolist()})),
    "wrapped.json": lambda path: path.write_text(json.dumps({"seed": 1, "predictions": WIDE.to_dict("records")})),
    "in.xlsx": lambda path: workbook(path, notes=[["Made on Monday"]], run=[["Model B"], [], *ROWS[:9], [], *ROWS[9:]]),
    "in.safetensors": lambda path: safetensors.numpy.save_file({"labels": Y, "logits": LOGITS}, path),
    "in.npy": lambda path: np.save(path, np.rec.fromarrays([Y, *LOGITS.T], names="y,logit_0,logit_1,logit_2")),
}
