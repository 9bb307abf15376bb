"""Renders a failed episode as a GIF, from the ground truth that its evaluator recorded."""

from PIL import Image

from goalflow_ros.common.state import STEP_S
from goalflow_ros.evaluation.metrics import MetricsEvaluator
from goalflow_ros.scene import Boxes
from goalflow_ros.simulation.environment import create_ego_box
from goalflow_ros.visualization.animation import encode_gif
from goalflow_ros.visualization.birds_eye import draw_ground_truth

TIME_BEFORE_FAULT_S = 6.0
TIME_AFTER_FAULT_S = 4.0
TARGET_IMAGE_COUNT = 40


def render_failure_animation(
    evaluator: MetricsEvaluator, plan_descriptions: list[str], fault_time: float | None
) -> bytes:
    """Return a GIF of the interval around `fault_time` s, or of the whole episode if it is None."""
    environment, start_step, end_step = evaluator.environment, 0, len(evaluator.trajectories)
    if fault_time is not None:
        start_step = max(round((fault_time - TIME_BEFORE_FAULT_S) / STEP_S), 0)
        end_step = min(round((fault_time + TIME_AFTER_FAULT_S) / STEP_S), end_step)

    def draw_step(step: int) -> Image.Image:
        state, trajectory = evaluator.states[step], evaluator.trajectories[step]
        boxes = Boxes.concatenate(create_ego_box(state, environment.settings.vehicle), evaluator.objects[step])
        planned_states = trajectory.states if trajectory else None
        caption = f"{step * STEP_S:.1f} s   {plan_descriptions[step] if step < len(plan_descriptions) else ''}"
        image = draw_ground_truth(state, boxes, environment.road, environment.route.xy, planned_states, caption)
        return Image.fromarray(image)

    stride = max((end_step - start_step) // TARGET_IMAGE_COUNT, 1)
    return encode_gif(map(draw_step, range(start_step, end_step, stride)), 2 * STEP_S)
