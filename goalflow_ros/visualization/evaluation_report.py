"""The HTML report of `goalflow eval`: tables of metrics and an animation of each failure."""

from base64 import b64encode
from html import escape
from pathlib import Path
from typing import NamedTuple

from goalflow_ros.common.safe_output import has_signature

TITLE_ELEMENT = "<title>goalflow eval</title>"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em; color: #1c2230 }
table { border-collapse: collapse } th, td { padding: .25em 1.5em .25em 0; border-bottom: 1px solid #d8dce4 }
th { text-align: left } td { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
thead th + th { text-align: right }
h2 { font-size: 1.15em; margin-top: 1.8em } figure { margin: 1.5em 0 } img { max-width: 100% }
"""


class Table(NamedTuple):
    caption: str  # may be empty
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]  # the first cell of each is its name


def render_evaluation_page(title: str, tables: list[Table], failures: list[tuple[str, bytes | None]] | None) -> str:
    """Return a self-contained page. Each failure is a caption and an optional GIF. None omits their section."""
    failure_section = ""
    if failures is not None:
        figures = "".join(_render_figure(caption, animation) for caption, animation in failures)
        failure_section = f"<h2>Failures</h2>{figures or '<p>None.</p>'}"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"{TITLE_ELEMENT}<style>{STYLE}</style><h1>Closed-loop evaluation</h1><p>{escape(title)}</p>"
        f"{''.join(map(_render_table, tables))}{failure_section}</html>"
    )


def is_evaluation_page(path: Path) -> bool:
    return has_signature(path, TITLE_ELEMENT)


def _render_table(table: Table) -> str:
    heading = f"<h2>{escape(table.caption)}</h2>" if table.caption else ""
    header = "".join(f"<th>{escape(cell)}</th>" for cell in table.header)
    rows = "".join(
        f"<tr><th>{escape(name)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in table.rows
    )
    return f"{heading}<table><thead><tr>{header}</tr></thead>{rows}</table>"


def _render_figure(caption: str, animation: bytes | None) -> str:
    image = f'<img alt="" src="data:image/gif;base64,{b64encode(animation).decode()}">' if animation else ""
    return f"<figure><figcaption>{escape(caption)}</figcaption>{image}</figure>"
