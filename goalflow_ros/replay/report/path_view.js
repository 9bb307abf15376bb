// The selected plan and its baseline counterpart: their paths in the odometry frame, and their speed profiles.
const PATH_LEFT_PX = 88, PATH_RIGHT_PX = 28, PATH_TOP_PX = 8;
const STEP_S = 0.1, MARKER_INTERVAL_STEPS = 10, OUTLINE_WIDTH_PX = 2;
const FIT_MARGIN_FACTOR = 1.15, MIN_FIT_SPAN_M = 4, MIN_METERS_PER_PX = 1e-4, MAX_METERS_PER_PX = 1e4;
const SERIES_STYLES = {  // the baseline is wider and drawn first, so that both stay visible where they coincide
  baseline: {lineWidth: 7, markerRadiusPx: 7},
  current: {lineWidth: 2, markerRadiusPx: 3},
};

const getPlotBounds = canvas => ({
  left: PATH_LEFT_PX,
  top: PATH_TOP_PX,
  width: Math.max(canvas.clientWidth - PATH_LEFT_PX - PATH_RIGHT_PX, 1),
  height: canvas.clientHeight - PATH_TOP_PX - X_AXIS_HEIGHT_PX,
});

// Returns [time in s, speed in m/s] for each segment of a path.
const computeSpeedProfile = points => points.slice(1).map(([x, y], index) =>
  [(index + 0.5) * STEP_S, Math.hypot(x - points[index][0], y - points[index][1]) / STEP_S]);

function drawSeries(plot, points, name) {
  plot.drawPolyline(points, "plot", SERIES_STYLES[name].lineWidth + OUTLINE_WIDTH_PX);
  plot.drawPolyline(points, name, SERIES_STYLES[name].lineWidth);
}

class PathView {
  // `mode` is "plan" or "run" while the view fits that, and "manual" after a zoom or pan.
  constructor({plans}) {
    Object.assign(this, {plans, canvas: getElement("paths"), mode: "plan"});
    this.egoPositions = plans.map(plan => decodePath(plan.path.slice(0, 2))[0]);
    attachZoomAndPan(this.canvas, getElement("paths-toolbar"), this);
    for (const mode of ["plan", "run"]) getElement(`fit-${mode}`).onclick = () => this.setMode(mode);
  }

  setMode(mode) {
    this.mode = mode;
    this.drawPaths();
  }

  // A manual view moves with the ego vehicle, and keeps its scale.
  selectPlan(index) {
    const {path, baseline} = this.plans[index], previousPosition = this.egoPosition;
    this.paths = {...(baseline && {baseline: decodePath(baseline.path)}), current: decodePath(path)};
    this.egoPosition = this.egoPositions[index];
    if (this.mode === "manual") {
      this.center = this.center.map((value, axis) => value + this.egoPosition[axis] - previousPosition[axis]);
    }
    this.drawPaths();
    this.drawSpeeds();
  }

  zoomBy(factor, pixel) {
    const {left, top, width, height} = getPlotBounds(this.canvas), previousScale = this.metersPerPx;
    const offsetPx = pixel ? [pixel[0] - left - width / 2, top + height / 2 - pixel[1]] : [0, 0];
    this.metersPerPx = clamp(previousScale / factor, MIN_METERS_PER_PX, MAX_METERS_PER_PX);
    this.center = this.center.map((value, axis) => value + offsetPx[axis] * (previousScale - this.metersPerPx));
    this.setMode("manual");
  }

  panBy(deltaXPx, deltaYPx) {
    this.center = [this.center[0] - deltaXPx * this.metersPerPx, this.center[1] + deltaYPx * this.metersPerPx];
    this.setMode("manual");
  }

  fitPoints(points, sizePx) {
    const ranges = [0, 1].map(axis => getRange(points.map(point => point[axis])));
    const scales = ranges.map(([min, max], axis) => Math.max(max - min, MIN_FIT_SPAN_M) / sizePx[axis]);
    this.center = ranges.map(([min, max]) => (min + max) / 2);
    this.metersPerPx = FIT_MARGIN_FACTOR * Math.max(...scales);
  }

  drawPaths() {
    const bounds = getPlotBounds(this.canvas), sizePx = [bounds.width, bounds.height];
    const planPoints = Object.values(this.paths).flat();
    if (this.mode !== "manual") this.fitPoints(planPoints.concat(this.mode === "run" ? this.egoPositions : []), sizePx);
    const ranges = this.center.map((value, axis) =>
      [-0.5, 0.5].map(fraction => value + fraction * sizePx[axis] * this.metersPerPx));
    const plot = new Plot(resetCanvas(this.canvas), bounds, ...ranges);
    plot.drawXAxis("x in the odometry frame (m)");
    plot.drawYTicks();
    plot.drawYTitle("y (m)");
    plot.clipContext();
    plot.drawPolyline(this.egoPositions, "dim", 1);
    for (const [name, points] of Object.entries(this.paths)) {
      const {markerRadiusPx} = SERIES_STYLES[name];
      drawSeries(plot, points, name);
      plot.drawCircles(points.filter((_, step) => step && step % MARKER_INTERVAL_STEPS === 0), name, markerRadiusPx);
    }
    plot.drawCircles([this.egoPosition], "text", 5);
    const [xText, yText] = ranges.map(range => range.map(value => value.toFixed(2)).join(" to "));
    this.canvas.ariaLabel = `Paths, with x from ${xText} m and y from ${yText} m`;
  }

  drawSpeeds() {
    const canvas = getElement("speeds"), horizonS = (this.paths.current.length - 1) * STEP_S;
    const profiles = Object.entries(this.paths).map(([name, points]) => [name, computeSpeedProfile(points)]);
    const [, maxSpeed] = getRange(profiles.flatMap(([, profile]) => profile.map(([, speed]) => speed)));
    const speedRange = [0, FIT_MARGIN_FACTOR * Math.max(maxSpeed, 1)];
    const plot = new Plot(resetCanvas(canvas), getPlotBounds(canvas), [0, horizonS], speedRange);
    plot.drawXAxis("time into the plan (s)");
    plot.drawYTicks(4);
    plot.drawYTitle("speed (m/s)");
    for (const [name, profile] of profiles) drawSeries(plot, profile, name);
    const descriptions = profiles.map(([name, profile]) => `${name} ends at ${profile.at(-1)[1].toFixed(1)} m/s`);
    canvas.ariaLabel = `Speed profiles: ${descriptions.join(", ")}`;
  }
}
