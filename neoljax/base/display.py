"""The text and the HTML tables with which results display in a terminal or a notebook."""

import html
import numbers
from collections.abc import Mapping

_MAX_VALUE_LENGTH = 300


def format_value(value: object) -> str:
    """Return `value` as short text: a float with 6 significant digits, an integer with commas."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return f"{value:,}" if isinstance(value, numbers.Integral) else f"{float(value):.6g}"
    text = str(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}…"


def format_call(name: str, fields: Mapping[str, object]) -> str:
    """Return `name(key=value, ...)` for `__repr__`, with short numbers and quoted strings."""

    def format_argument(value: object) -> str:
        if isinstance(value, str):
            return repr(format_value(value))
        return str(value) if isinstance(value, numbers.Integral) else format_value(value)

    return f"{name}({', '.join(f'{key}={format_argument(x)}' for key, x in fields.items())})"


def format_html_table(title: str, rows: Mapping[str, object]) -> str:
    """Return a table of names and values for `_repr_html_`, with all text escaped."""
    body = "".join(
        f'<tr><th style="text-align: left">{html.escape(name)}</th>'
        f'<td style="text-align: left">{html.escape(format_value(value))}</td></tr>'
        for name, value in rows.items()
    )
    # The classes stop MathJax from typesetting the text between two dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f'<thead><tr><th colspan="2" style="text-align: left">{html.escape(title)}</th></tr>'
        f"</thead><tbody>{body}</tbody></table>"
    )
