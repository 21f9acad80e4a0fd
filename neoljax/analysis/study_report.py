"""The results of a study, as text, as JSON and as one HTML page."""

import dataclasses
import json
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from neoljax.analysis.report import encode_data_url, format_number, load_template
from neoljax.base.typing import JsonDict
from neoljax.results.run import convert_to_json
from neoljax.storage.files import write_atomically


@dataclasses.dataclass
class StudyReport:
    """A study's title, method and notes, with its tables and figures by heading."""

    title: str
    method: str
    tables: dict[str, pd.DataFrame] = dataclasses.field(default_factory=dict)
    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def to_dict(self) -> JsonDict:
        """Return everything except the figures, as JSON-serializable values."""
        tables = {name: table.to_dict("records") for name, table in self.tables.items()}
        return convert_to_json(
            {"title": self.title, "method": self.method, "notes": self.notes, "tables": tables}
        )

    def _format_tables(self) -> dict[str, pd.DataFrame]:
        return {
            name: table.map(lambda x: format_number(x) if isinstance(x, float) else str(x))
            for name, table in self.tables.items()
        }

    def __str__(self) -> str:
        tables = (
            f"{name}\n{table.to_string(index=False)}"
            for name, table in self._format_tables().items()
        )
        return "\n\n".join([self.title, self.method, *tables, *self.notes])

    def write_files(self, directory: Path) -> None:
        """Write `report.html` and `findings.json` to `directory`."""
        figures = {name: encode_data_url(figure) for name, figure in self.figures.items()}
        page = load_template("study_report.html").render(
            vars(self) | {"tables": self._format_tables(), "figures": figures}
        )
        for name, text in (("report.html", page), ("findings.json", json.dumps(self.to_dict()))):
            with write_atomically(directory / name) as file:
                file.write(text.encode())
