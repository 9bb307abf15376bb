"""The format of `report.html`: a self-contained page, followed by JSON data blocks that its script reads."""

import json
import re
from pathlib import Path
from typing import Any, Final, TextIO

import numpy as np

from goalflow_ros.common.state import Floats

PAGE_DIRECTORY: Final = Path(__file__).with_name("report")
MM_PER_M: Final = 1000


def write_page(report_file: TextIO) -> None:
    """Write the page, with its style sheet and scripts inlined."""

    def read_asset(name: str) -> str:
        return (PAGE_DIRECTORY / name).read_text(encoding="utf-8")

    page = read_asset("report.html")
    page = re.sub(r'<link rel="stylesheet" href="(.+?)">', lambda tag: f"<style>\n{read_asset(tag[1])}</style>", page)
    report_file.write(re.sub(r'<script src="(.+?)">', lambda tag: f"<script>\n{read_asset(tag[1])}", page))


def write_data_block(report_file: TextIO, block_type: str, content: Any, plan_index: int = 0) -> None:
    """Append `content` as a JSON script element. Writing needs constant memory, and a truncated report still opens."""
    text = json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    report_file.write(
        f'<script type="application/json" class="{block_type}" data-cycle="{plan_index}">{text}</script>\n'
    )


def encode_path(positions: Floats) -> list[int]:
    """Delta-encode `positions` (K, 2), in m, as x0, y0, dx1, dy1, ... in mm."""
    return list(map(int, np.diff(np.rint(positions * MM_PER_M), axis=0, prepend=0).flat))
