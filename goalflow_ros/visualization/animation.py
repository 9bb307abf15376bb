"""Records images of planning cycles in the planner's process, and encodes them as a GIF."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path

from PIL import Image

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.frame import Frame
from goalflow_ros.planning.types import Plan
from goalflow_ros.supervision.cycle import PlannerInterface
from goalflow_ros.supervision.planner_wrapper import PlannerWrapper
from goalflow_ros.visualization.birds_eye import draw_cycle

IMAGE_INTERVAL_NS = 400_000_000
PLAYBACK_SPEED_FACTOR = 3
PALETTE_SIZE = 96


class ImageRecordingPlanner(PlannerWrapper):
    """Writes an image to `image_directory` every IMAGE_INTERVAL_NS, and in every cycle at the destination."""

    def __init__(self, planner: PlannerInterface, image_directory: Path) -> None:
        super().__init__(planner)
        self._image_directory = image_directory
        self._next_image_ns = 0

    def compute_plan(self, frame: Frame) -> Plan:
        plan = super().compute_plan(frame)
        if frame.stamp_ns >= self._next_image_ns or plan.arrived:
            self._next_image_ns = frame.stamp_ns + IMAGE_INTERVAL_NS
            image = Image.fromarray(draw_cycle(frame, plan, self.settings))
            image.save(self._image_directory / f"{frame.stamp_ns:020}.bmp")
        return plan


def assemble_animation(image_directory: Path) -> bytes:
    """Return a GIF of the images that an `ImageRecordingPlanner` wrote to `image_directory`."""
    paths = sorted(image_directory.glob("*.bmp"))
    if not paths:
        raise GoalflowError("the planner completed no cycle, so there are no images for the animation")
    return encode_gif((Image.open(path) for path in paths), IMAGE_INTERVAL_NS * 1e-9 / PLAYBACK_SPEED_FACTOR)


def encode_gif(images: Iterable[Image.Image], image_duration_s: float) -> bytes:
    first_image, *other_images = (image.quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE) for image in images)
    buffer = BytesIO()
    first_image.save(buffer, "GIF", save_all=True, append_images=other_images, duration=1e3 * image_duration_s, loop=0)
    return buffer.getvalue()
