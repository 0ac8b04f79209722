"""Models and fits as HTML, for notebooks. Whatever a user named stays text."""

import html
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from pymc_glvm.results import report
from pymc_glvm.spec.data import Respondents
from pymc_glvm.spec.describe import describe
from pymc_glvm.spec.structure import Structure

if TYPE_CHECKING:
    from pymc_glvm.results.fit import Fit

_OPEN_ROWS = 30
_LEFT = 'style="text-align:left;vertical-align:top"'


def model_html(structure: Structure, data: Respondents | None) -> str:
    (title, _), *sections = describe(structure, data)
    rows = (
        f"<tr><th {_LEFT}>{_text(heading)}</th><td {_LEFT}>{_lines(lines)}</td></tr>"
        for heading, lines in sections
    )
    return _box(f"<p><strong>{_text(title)}</strong></p><table>{''.join(rows)}</table>")


def fit_html(fit: "Fit") -> str:
    title, *facts = report.headlines(fit)
    parts = [f"<p><strong>{_text(title)}</strong><br>{_lines(facts)}</p>"]
    if alerts := report.alerts(fit):
        style = "border-left:4px solid #d55e00;padding-left:0.6em"
        parts.append(f'<p role="alert" style="{style}">{_lines(alerts)}</p>')
    for heading, table in report.estimate_tables(fit).items():
        state = ' open="open"' if len(table) <= _OPEN_ROWS else ""
        summary = f"<summary><strong>{_text(heading)}</strong></summary>"
        parts.append(f"<details{state}>{summary}{_table(table)}</details>")
    return _box(f"{''.join(parts)}<p><small>{_text(report.legend(fit))}</small></p>")


def _table(table: pd.DataFrame) -> str:
    def row(name: str, cells: Iterable[str], tag: str = "td") -> str:
        right = "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells)
        return f"<tr><th {_LEFT}>{_text(name)}</th>{right}</tr>"

    body = [row(name, cells) for name, *cells in table.itertuples(name=None)]
    if len(body) > report.MOST_ROWS:
        body = [*body[:10], row("…", "…" * table.shape[1]), *body[-10:]]
    return (
        '<div style="overflow-x:auto"><table style="text-align:right;white-space:nowrap">'
        f"<thead>{row('', table.columns, 'th')}</thead><tbody>{''.join(body)}</tbody></table></div>"
    )


def _box(content: str) -> str:
    # The classes keep MathJax, in its old and new versions, from typesetting names with a $.
    return f'<div class="glvm tex2jax_ignore mathjax_ignore">{content}</div>'


def _lines(lines: Iterable[str]) -> str:
    return "<br>".join(map(_text, lines))


def _text(value: object) -> str:
    return html.escape(str(value))
