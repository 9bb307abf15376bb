"""Recognizes the images that `goalflow demo` and `goalflow score --draw` write, by their layout."""

from pathlib import Path

import numpy as np
from PIL import Image

from goalflow_ros.visualization import birds_eye, validation_view
from goalflow_ros.visualization.canvas import Color

PALETTE_TOLERANCE = 16  # per channel; a GIF's colors are quantized


def is_demo_animation(path: Path) -> bool:
    """Return whether `path` is a GIF with the size and the caption background of `draw_cycle`."""
    height = birds_eye.CAMERA_HEIGHT_PX + birds_eye.VIEW_HEIGHT_PX + birds_eye.CAPTION_HEIGHT_PX
    return _has_layout(path, "GIF", (birds_eye.WIDTH_PX, height), birds_eye.BACKGROUND_COLOR)


def is_scene_drawing(path: Path) -> bool:
    """Return whether `path` is a PNG with the size and the caption background of `draw_validation_result`."""
    height = validation_view.VIEW_HEIGHT_PX + validation_view.CAPTION_HEIGHT_PX
    return _has_layout(path, "PNG", (validation_view.WIDTH_PX, height), validation_view.CAPTION_BACKGROUND_COLOR)


def _has_layout(path: Path, image_format: str, size: tuple[int, int], last_row_color: Color) -> bool:
    try:
        with Image.open(path, formats=[image_format]) as image:
            if image.size != size:
                return False
            last_row = np.asarray(image.convert("RGB"), dtype=int)[-1]  # (width, 3)
    except (OSError, Image.DecompressionBombError):
        return False
    return bool(np.abs(last_row - last_row_color).max() <= PALETTE_TOLERANCE)
