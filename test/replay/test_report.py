"""The HTML report in Chromium."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import street

from goalflow_ros.bags.playback import PlaybackOptions
from goalflow_ros.config import Settings
from goalflow_ros.replay.running import ReplayJob, replay_bag

MARKUP_INJECTION = "</script><img src=x onerror=document.title='run'>"
BASELINE_RGB, CURRENT_RGB = [255, 159, 67], [95, 208, 230]
COUNT_PIXELS_SCRIPT = """(canvas, rgb) => {
  const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let index = 0; index < data.length; index += 4) count += rgb.every((value, i) => data[index + i] === value);
  return count;
}"""
RECORD_CANVAS_TEXT_SCRIPT = """{
  const fillText = CanvasRenderingContext2D.prototype.fillText;
  window.canvasTexts = [];
  CanvasRenderingContext2D.prototype.fillText = function (text, ...position) {
    canvasTexts.push([this.canvas.id, text]);
    fillText.call(this, text, ...position);
  };
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Fails the test if a script raises."""
    page, errors = browser.new_page(viewport={"width": 1300, "height": 1500}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.add_init_script(RECORD_CANVAS_TEXT_SCRIPT)
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def regression_report(tmp_path_factory):
    """The baseline has ticks 0 to 11. This run has ticks 0 to 9, and plans 2 m further in y from tick 6 on."""

    def add_lateral_offset(plan):
        states = plan.trajectory.states.copy()
        states[:, 1] += np.linspace(0, 2, len(states)) * (plan.trajectory.stamp_ns >= street.get_stamp_ns(6))
        return replace(plan, trajectory=replace(plan.trajectory, states=states))

    directory = tmp_path_factory.mktemp("regression")
    bag, settings = street.write_bag(directory / "input"), Settings(theta=6.0)
    replay_bag(ReplayJob(bag, directory / "before"), planner=street.FaultInjectingPlanner())
    job = ReplayJob(bag, directory / "after", settings, PlaybackOptions(duration=0.95), baseline=directory / "before")
    replay_bag(job, planner=street.FaultInjectingPlanner(settings, add_lateral_offset))
    return job.output_directory / "report.html"


def read_table(page, selector):
    return [row.split("\t") for row in page.locator(f"{selector} tr:has(td)").all_inner_texts()]


def read_axis_limits(page, selector):
    """Return the minimum and maximum of each axis, from the canvas's accessible name."""
    return np.array(re.findall(r"-?\d+\.\d+", page.get_attribute(selector, "aria-label")), float).reshape(-1, 2)


def move_mouse(page, selector, x_fraction):
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    position = box["x"] + box["width"] * x_fraction, box["y"] + box["height"] / 3
    page.mouse.move(*position)
    return position


def drag_mouse(page, selector, delta_x_px, delta_y_px):
    x, y = move_mouse(page, selector, 0.5)
    page.mouse.down()
    page.mouse.move(x + delta_x_px, y + delta_y_px, steps=2)
    page.mouse.up()


def scroll_wheel(page, selector, x_fraction, delta_px):
    label = page.get_attribute(selector, "aria-label")
    position = move_mouse(page, selector, x_fraction)
    page.mouse.wheel(0, delta_px)
    page.wait_for_selector(f'{selector}:not([aria-label="{label}"])')
    return position


def test_report_is_interactive_and_escapes_bag_content(tmp_path, page):
    def inject_markup(tick, topic, spec):
        if topic == "camera/front/image" and tick in (6, 7):
            spec = street.replace_fields(spec, encoding=MARKUP_INJECTION)
        return f"/{MARKUP_INJECTION}" if topic == "points" else topic, spec

    baseline_job = ReplayJob(street.write_bag(tmp_path / "valid"), tmp_path / "before")
    job = ReplayJob(
        street.write_bag(tmp_path / "<b>invalid", edit=inject_markup),
        tmp_path / "after",
        baseline=baseline_job.output_directory,
    )
    replay_bag(baseline_job, planner=street.FaultInjectingPlanner())
    replay_bag(job, planner=street.FaultInjectingPlanner())
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    report_uri = (job.output_directory / "report.html").as_uri()
    page.goto(report_uri)

    assert page.inner_text("#plan-title").startswith("0.00 s · driving · network")
    assert "2 of 12 plans differ" in page.inner_text("#messages")
    assert "not evaluated" in page.inner_text("#safety")
    page.wait_for_function("() => document.getElementById('image').naturalWidth > 0")
    first_image = page.get_attribute("#image", "src")

    page.click("#stops button")
    assert page.inner_text("#plan-title").startswith("0.60 s · stopping")
    assert MARKUP_INJECTION in page.inner_text("#reason")

    page.mouse.click(*move_mouse(page, "#timeline", 0.98))
    assert page.inner_text("#plan-title").startswith("1.10 s")
    assert page.get_attribute("#image", "src") != first_image
    page.press("#slider", "ArrowLeft")
    assert page.inner_text("#plan-title").startswith("1.00 s")
    page.click("#play")
    page.wait_for_function("() => document.getElementById('plan-title').textContent.startsWith('1.10')")

    assert MARKUP_INJECTION in page.inner_text("#topics")
    assert MARKUP_INJECTION in page.inner_text("#changes")
    assert "<b>invalid" in page.inner_text("#bag")
    assert page.title() == "GoalFlow replay"
    assert [url for url in requests if not url.startswith("data:")] == [report_uri]


def test_report_lists_differences_and_draws_both_paths(page, regression_report):
    page.goto(regression_report.as_uri())
    assert read_table(page, "#changes") == [["settings", "theta", "4.5", "6"], ["input", "--duration", "–", "0.95"]]  # noqa: RUF001
    assert read_table(page, "#differences") == [
        ["0.60 to 0.90 s", "4", "up to 2.000 m apart"],
        ["1.00 to 1.10 s", "2", "only in the baseline"],
    ]
    assert page.inner_text("#baseline-plan") == "Baseline: up to 0.000 m apart · network"
    page.click("#differences button")
    assert page.inner_text("#baseline-plan") == "Baseline: up to 2.000 m apart · network"
    for selector in ("#paths", "#speeds"):
        for rgb in (BASELINE_RGB, CURRENT_RGB):
            assert page.eval_on_selector(selector, COUNT_PIXELS_SCRIPT, rgb) > 100
    limits = read_axis_limits(page, "#paths")
    for position in street.ORIGIN[:2] + np.outer([5.0, 23.0], [np.cos(street.ORIGIN[2]), np.sin(street.ORIGIN[2])]):
        assert ((limits[:, 0] < position) & (position < limits[:, 1])).all()
    assert set(map(tuple, page.evaluate("canvasTexts"))) >= {
        *(("timeline", text) for text in ("time since the first plan (s)", "baseline distance (m)", "0.5")),
        *(("paths", text) for text in ("x in the odometry frame (m)", "y (m)", "110", "-30")),
        *(("speeds", text) for text in ("time into the plan (s)", "speed (m/s)", "4")),
    }


def test_timeline_zooms_at_pointer_and_pans_within_run(page, regression_report):
    page.goto(regression_report.as_uri())
    assert read_axis_limits(page, "#timeline").tolist() == [[0.0, 1.0]]
    page.mouse.click(*move_mouse(page, "#timeline", 0.69))
    title = page.inner_text("#plan-title")
    assert title.startswith("0.60 s")
    page.press("#slider", "Home")
    page.mouse.click(*scroll_wheel(page, "#timeline", 0.69, -300))
    assert np.ptp(read_axis_limits(page, "#timeline")) == pytest.approx(0.5, abs=0.011)
    assert page.inner_text("#plan-title") == title

    drag_mouse(page, "#timeline", -600, 0)
    assert read_axis_limits(page, "#timeline").tolist() == [[0.5, 1.0]]
    assert page.inner_text("#plan-title") == title
    page.press("#slider", "Home")
    assert read_axis_limits(page, "#timeline").tolist() == [[0.0, 0.5]]
    page.click("#timeline-toolbar .zoom-in")
    assert read_axis_limits(page, "#timeline").tolist() == [[0.0, 0.25]]
    page.click("#fit-timeline")
    page.click("#timeline-toolbar .zoom-out")
    assert read_axis_limits(page, "#timeline").tolist() == [[0.0, 1.0]]


def test_path_view_zooms_pans_and_follows_ego_vehicle(page, regression_report):
    page.goto(regression_report.as_uri())
    fitted = read_axis_limits(page, "#paths")
    scroll_wheel(page, "#paths", 0.8, -300)
    zoomed = read_axis_limits(page, "#paths")
    assert np.ptp(zoomed, axis=1) == pytest.approx(np.ptp(fitted, axis=1) / 2, abs=0.02)
    assert (zoomed.mean(axis=1) > fitted.mean(axis=1)).all()

    drag_mouse(page, "#paths", 60, 30)
    panned = read_axis_limits(page, "#paths")
    shift_x, shift_y = (panned - zoomed).mean(axis=1)
    assert shift_x == pytest.approx(-2 * shift_y, abs=0.03)
    assert shift_y > 0.5
    page.press("#slider", "End")
    assert np.hypot(*(read_axis_limits(page, "#paths") - panned).mean(axis=1)) == pytest.approx(4.5, abs=0.03)

    page.click("#fit-run")
    assert (read_axis_limits(page, "#paths")[:, 0] < street.ORIGIN[:2]).all()
    page.press("#slider", "Home")
    page.click("#fit-plan")
    assert (read_axis_limits(page, "#paths") == fitted).all()


def test_truncated_report_shows_its_complete_plans(tmp_path, page, regression_report):
    content = regression_report.read_text(encoding="utf-8")
    (tmp_path / "report.html").write_text(content[: content.index(f'"{street.get_stamp_ns(5)}"')], encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    assert "did not finish" in page.inner_text("#messages")
    page.press("#slider", "End")
    assert page.inner_text("#plan-title").startswith("0.40 s")
