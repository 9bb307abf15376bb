// Canvas plotting: linear axes with ticks, and pointer handling for zoom and pan. A range is [min, max].
const PLOT_FONT = "12px system-ui, sans-serif";
const X_TICK_SPACING_PX = 90, Y_TICK_SPACING_PX = 45, X_AXIS_HEIGHT_PX = 38;
const BUTTON_ZOOM_FACTOR = 2, WHEEL_PX_PER_DOUBLING = 300, WHEEL_LINE_PX = 33, DRAG_THRESHOLD_PX = 4;

const getElement = id => document.getElementById(id);
const getColor = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const getRange = values =>
  values.reduce(([min, max], value) => [Math.min(min, value), Math.max(max, value)], [Infinity, -Infinity]);

// Returns the smallest of 1, 2 or 5 times a power of ten that is at least `value`.
function roundUpToTickStep(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 5, 10].find(factor => factor * magnitude >= value * (1 - 1e-9));
}

// Returns {value, label} for the multiples of a round step that lie in the range.
function computeTicks([min, max], maxIntervalCount) {
  const step = roundUpToTickStep((max - min) / Math.max(maxIntervalCount, 1));
  const decimalCount = Math.max(0, -Math.floor(Math.log10(step) + 1e-9)), ticks = [];
  for (let index = Math.ceil(min / step); index * step <= max + step * 1e-9; index++) {
    ticks.push({value: index * step, label: (index * step).toFixed(decimalCount)});
  }
  return ticks;
}

// Clears the canvas and returns a context whose unit is the CSS pixel.
function resetCanvas(canvas) {
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = PLOT_FONT;
  context.textBaseline = "middle";
  return context;
}

// Maps `xRange` and `yRange` to `bounds`, which is {left, top, width, height} in CSS pixels.
class Plot {
  constructor(context, bounds, xRange, yRange) {
    Object.assign(this, bounds, {context, xRange, yRange, bottom: bounds.top + bounds.height});
    this.xTicks = computeTicks(xRange, this.width / X_TICK_SPACING_PX);
    context.fillStyle = getColor("plot");
    context.fillRect(this.left, this.top, this.width, this.height);
    context.fillStyle = getColor("line");
    for (const {value} of this.xTicks) context.fillRect(this.toPixelX(value), this.top, 1, this.height);
  }

  toPixelX(x) { return this.left + this.width * (x - this.xRange[0]) / (this.xRange[1] - this.xRange[0]); }
  toPixelY(y) { return this.bottom - this.height * (y - this.yRange[0]) / (this.yRange[1] - this.yRange[0]); }

  drawText(text, pixelX, pixelY, textAlign) {
    Object.assign(this.context, {fillStyle: getColor("dim"), textAlign}).fillText(text, pixelX, pixelY);
  }

  drawXAxis(title) {
    for (const {value, label} of this.xTicks) this.drawText(label, this.toPixelX(value), this.bottom + 11, "center");
    this.drawText(title, this.left + this.width / 2, this.bottom + 28, "center");
  }

  drawYTicks(maxIntervalCount = this.height / Y_TICK_SPACING_PX) {
    for (const {value, label} of computeTicks(this.yRange, maxIntervalCount)) {
      this.drawText(label, this.left - 6, this.toPixelY(value), "right");
      this.context.fillStyle = getColor("line");
      this.context.fillRect(this.left, this.toPixelY(value), this.width, 1);
    }
  }

  drawYTitle(title) {
    this.context.save();
    this.context.rotate(-Math.PI / 2);
    this.drawText(title, -this.top - this.height / 2, 8, "center");
    this.context.restore();
  }

  // Restricts all further drawing to the plot area.
  clipContext() {
    this.context.beginPath();
    this.context.rect(this.left, this.top, this.width, this.height);
    this.context.clip();
  }

  drawPolyline(points, colorName, lineWidth) {
    const {context} = this;
    Object.assign(context, {strokeStyle: getColor(colorName), lineWidth, lineJoin: "round"});
    context.beginPath();
    for (const [x, y] of points) context.lineTo(this.toPixelX(x), this.toPixelY(y));
    context.stroke();
  }

  drawCircles(points, colorName, radiusPx) {
    const {context} = this;
    Object.assign(context, {strokeStyle: getColor(colorName), lineWidth: 2});
    for (const [x, y] of points) {
      context.beginPath();
      context.arc(this.toPixelX(x), this.toPixelY(y), radiusPx, 0, 2 * Math.PI);
      context.stroke();
    }
  }
}

// Connects the wheel, the pointer and the toolbar's zoom buttons to `view`, which has the methods
// zoomBy(factor, pixel?), panBy(deltaXPx, deltaYPx) and optionally handleClick(pixel).
function attachZoomAndPan(canvas, toolbar, view) {
  let dragPixel = null, isDragging = false;
  const getPixel = event => [event.offsetX, event.offsetY];
  toolbar.querySelector(".zoom-in").onclick = () => view.zoomBy(BUTTON_ZOOM_FACTOR);
  toolbar.querySelector(".zoom-out").onclick = () => view.zoomBy(1 / BUTTON_ZOOM_FACTOR);
  canvas.addEventListener("wheel", event => {
    event.preventDefault();
    const deltaPx = event.deltaY * (event.deltaMode ? WHEEL_LINE_PX : 1);
    view.zoomBy(2 ** (-deltaPx / WHEEL_PX_PER_DOUBLING), getPixel(event));
  }, {passive: false});
  canvas.onpointerdown = event => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    [dragPixel, isDragging] = [getPixel(event), false];
  };
  canvas.onpointermove = event => {
    if (!dragPixel) return;
    const delta = getPixel(event).map((value, axis) => value - dragPixel[axis]);
    isDragging ||= Math.hypot(...delta) > DRAG_THRESHOLD_PX;
    if (!isDragging) return;
    dragPixel = getPixel(event);
    view.panBy(...delta);
  };
  canvas.onpointerup = event => {
    if (dragPixel && !isDragging) view.handleClick?.(getPixel(event));
  };
  canvas.onlostpointercapture = () => { dragPixel = null; };
}
