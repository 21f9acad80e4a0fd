"""Reads a connectome table, in the bundled format or as a neuPrint edge list."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from neoljax.base.text import StorageError, read_text
from neoljax.encodings.mushroom_body.wirings import Wiring

MAX_BYTES, MAX_CELLS, MAX_GLOMERULI = 200_000_000, 2**14, 2**10
_NATIVE_COLUMNS = ("glomerulus", "kc_id", "synapses", "kc_mbon_synapses")
_NEUPRINT_COLUMNS = ("bodyId_pre", "bodyId_post", "weight", "type_pre", "type_post")


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _parse_table(text: str) -> pd.DataFrame:
    """Return the required columns as text, indexed by line number.

    The header must be within the first 20 lines. It determines the separator and the format.
    """
    lines = io.StringIO(text, newline=None).readlines()
    fewest_missing: tuple[str, ...] = _NATIVE_COLUMNS
    for header_index, line in enumerate(lines[:20]):
        for separator, columns in (
            (s, c) for s in ",;\t|" for c in (_NATIVE_COLUMNS, _NEUPRINT_COLUMNS)
        ):
            header = [_normalize_name(name) for name in line.split(separator)]
            missing = tuple(name for name in columns if _normalize_name(name) not in header)
            fewest_missing = min(fewest_missing, missing, key=len)
            if not missing:
                return _parse_rows(lines, header_index, separator, header, columns)
    raise ValueError(
        f"it lacks the columns {', '.join(fewest_missing)}. Save a CSV file with "
        f"{', '.join(_NATIVE_COLUMNS)}, or with {', '.join(_NEUPRINT_COLUMNS)}"
    )


def _parse_rows(
    lines: list[str], header_index: int, separator: str, header: list[str], columns: tuple[str, ...]
) -> pd.DataFrame:
    for name in (name for name in columns if header.count(_normalize_name(name)) > 1):
        raise ValueError(f"it has two columns called {name}. Remove one")
    indices, rows = [header.index(_normalize_name(name)) for name in columns], {}
    reader = csv.reader(
        lines[header_index + 1 :], delimiter=separator, skipinitialspace=True, strict=True
    )
    for row in reader:
        if "".join(row).strip():
            line_number = header_index + 1 + reader.line_num
            if "".join(row[len(header) :]).strip() or len(row) <= max(indices):
                raise ValueError(
                    f"line {line_number} has {len(row)} fields, but the header has {len(header)}"
                )
            rows[line_number] = [row[index].strip() for index in indices]
    return pd.DataFrame(rows.values(), list(rows), columns, str)


def _reject_invalid_rows(column: pd.Series, is_invalid: pd.Series, advice: str) -> None:
    if is_invalid.any():
        line = is_invalid.idxmax()
        raise ValueError(f"line {line} has {column[line]!r} as its {column.name}. {advice}")


def _parse_counts(column: pd.Series) -> pd.Series:
    counts = pd.to_numeric(column, errors="coerce").astype(float)
    _reject_invalid_rows(
        column,
        ~counts.between(0, 1e12),
        "Write a number from 0 to 1e12, with a decimal point and no thousands separator",
    )
    return counts


def _parse_ids(column: pd.Series) -> pd.Series:
    """Parse ids directly from text: conversion to float would merge long ids."""
    digits = column.str.replace(r"\.0+$", "", regex=True)
    _reject_invalid_rows(
        column,
        ~digits.str.fullmatch(r"[0-9]{1,19}"),
        "Write every digit of an id; a spreadsheet may have rounded it",
    )
    return digits.astype(np.uint64)


def _extract_native_edges(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    glomeruli = table["glomerulus"]
    _reject_invalid_rows(glomeruli, glomeruli == "", "Write the name of the glomerulus")
    cell, total = _parse_ids(table["kc_id"]), _parse_counts(table["kc_mbon_synapses"])
    _reject_invalid_rows(
        table["kc_mbon_synapses"],
        total != total.groupby(cell).transform("first"),
        "Repeat one total on all of a cell's rows",
    )
    inputs = {"partner": glomeruli, "cell": cell, "count": _parse_counts(table["synapses"])}
    outputs = pd.DataFrame({"partner": "all", "cell": cell, "count": total})
    return pd.DataFrame(inputs), outputs.drop_duplicates()


def _extract_neuprint_edges(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    pre, post, count = table["type_pre"], table["type_post"], _parse_counts(table["weight"])
    source, target = _parse_ids(table["bodyId_pre"]), _parse_ids(table["bodyId_post"])
    inputs = pd.DataFrame({"partner": pre.str.split("_").str[0], "cell": target, "count": count})
    outputs = pd.DataFrame({"partner": post, "cell": source, "count": count})
    return (
        inputs[pre.str.contains("PN") & post.str.startswith("KC")],
        outputs[pre.str.startswith("KC") & post.str.startswith("MBON")],
    )


def _build_wiring(inputs: pd.DataFrame, outputs: pd.DataFrame) -> Wiring:
    """Sum the edges into and out of the Kenyon cells. A cell without outputs gets a total of 1."""
    glomerulus_count, cell_count = inputs["partner"].nunique(), inputs["cell"].nunique()
    if not (6 <= glomerulus_count <= MAX_GLOMERULI and 100 <= cell_count <= MAX_CELLS):
        raise ValueError(
            f"it connects {glomerulus_count:,} glomeruli to {cell_count:,} Kenyon cells, but needs "
            f"6 to {MAX_GLOMERULI:,} glomeruli and 100 to {MAX_CELLS:,} cells. In an edge list, a "
            "cell's type starts with KC, and a projection neuron's contains PN"
        )
    input_table, output_table = (
        edges.groupby(["partner", "cell"])["count"].sum().unstack(fill_value=0)
        for edges in (inputs, outputs)
    )
    counts = output_table.reindex(columns=input_table.columns, fill_value=0).to_numpy(float).T
    counts = counts if counts.size else np.zeros((cell_count, 1))
    has_no_outputs = ~input_table.columns.isin(outputs["cell"])[:, None]
    return Wiring(
        input_table.to_numpy(float), np.where(has_no_outputs, 1 / counts.shape[1], counts)
    )


def read_wiring(path: Path) -> Wiring:
    """Read a table, summing repeated edges and sorting labels, or raise `StorageError`."""
    text = read_text(path, MAX_BYTES)
    try:
        table = _parse_table(text)
        extract_edges = _extract_native_edges if "kc_id" in table else _extract_neuprint_edges
        return _build_wiring(*extract_edges(table))
    except (ValueError, csv.Error) as error:
        raise StorageError(f"Cannot read {path}: {error}.") from None
