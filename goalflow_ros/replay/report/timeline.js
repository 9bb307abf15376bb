// The timeline: bands and bar charts over one time axis. Each plan spans the time until the next plan.
const TIMELINE_LEFT_PX = 190, TIMELINE_RIGHT_PX = 16, BAND_HEIGHT_PX = 14, CHART_HEIGHT_PX = 34;
const BAND_GAP_PX = 4, CHART_GAP_PX = 14;
const LAST_PLAN_DURATION_S = 0.1, MIN_TIME_SPAN_S = 0.2;

class Timeline {
  constructor({plans, baseline}, onSelect) {
    Object.assign(this, {plans, onSelect, canvas: getElement("timeline"), selectedIndex: 0});
    this.durationS = Math.max(plans.at(-1).time + LAST_PLAN_DURATION_S, MIN_TIME_SPAN_S);
    this.range = [0, this.durationS];
    this.bands = [
      {title: "plan source", getColorName: getCategory},
      {title: "input errors", getColorName: plan => plan.inputs.length && "stop"},
      ...(baseline ? [{title: "differs from baseline", getColorName: plan => plan.isDifferent && "baseline"}] : []),
    ];
    this.charts = [
      ...(baseline ? [{title: "baseline distance (m)", getValue: plan => plan.baseline?.distance}] : []),
      {title: "speed (m/s)", getValue: plan => plan.speed},
      {title: "recording deviation (m)", getValue: plan => plan.deviation},
      {title: "cycle time (ms)", getValue: plan => plan.cycleMs},
      {title: "plan age (ms)", getValue: plan => plan.ageMs},
    ];
    const bandsHeight = this.bands.length * (BAND_HEIGHT_PX + BAND_GAP_PX);
    this.rowsHeight = bandsHeight + this.charts.length * (CHART_GAP_PX + CHART_HEIGHT_PX);
    this.canvas.style.height = `${this.rowsHeight + X_AXIS_HEIGHT_PX}px`;
    attachZoomAndPan(this.canvas, getElement("timeline-toolbar"), this);
    getElement("fit-timeline").onclick = () => this.setRange(0, this.durationS);
  }

  get plotWidth() { return Math.max(this.canvas.clientWidth - TIMELINE_LEFT_PX - TIMELINE_RIGHT_PX, 1); }
  get spanS() { return this.range[1] - this.range[0]; }

  toTime(pixelX) { return this.range[0] + this.spanS * clamp((pixelX - TIMELINE_LEFT_PX) / this.plotWidth, 0, 1); }
  getEndTime(index) { return this.plans[index + 1]?.time ?? this.durationS; }

  setRange(startS, spanS) {
    const clampedStartS = clamp(startS, 0, this.durationS - spanS);
    this.range = [clampedStartS, clampedStartS + spanS];
    this.drawRows();
  }

  // Keeps the time under `pixel` fixed, or else that of the selected plan.
  zoomBy(factor, pixel) {
    const anchorS = pixel ? this.toTime(pixel[0]) : clamp(this.plans[this.selectedIndex].time, ...this.range);
    const spanS = clamp(this.spanS / factor, MIN_TIME_SPAN_S, this.durationS);
    this.setRange(anchorS - (anchorS - this.range[0]) * spanS / this.spanS, spanS);
  }

  panBy(deltaXPx) { this.setRange(this.range[0] - deltaXPx * this.spanS / this.plotWidth, this.spanS); }

  handleClick([pixelX]) {
    if (pixelX >= TIMELINE_LEFT_PX) this.onSelect(findPlanIndex(this.plans, this.toTime(pixelX)));
  }

  selectPlan(index) {
    this.selectedIndex = index;
    const timeS = this.plans[index].time;
    const isVisible = this.getEndTime(index) > this.range[0] && timeS < this.range[1];
    if (isVisible) this.drawCursor();
    else this.setRange(timeS - this.spanS / 2, this.spanS);
  }

  // Returns the visible plans by pixel column, so that the cost of drawing is bounded and no outlier is hidden.
  groupByColumn() {
    const toColumn = timeS => clamp((timeS - this.range[0]) / this.spanS, 0, 1) * this.plotWidth, columns = [];
    const lastIndex = findPlanIndex(this.plans, this.range[1]);
    for (let index = findPlanIndex(this.plans, this.range[0] - 1e-9); index <= lastIndex; index++) {
      const plan = this.plans[index], left = TIMELINE_LEFT_PX + Math.floor(toColumn(plan.time));
      if (columns.at(-1)?.left !== left) columns.push({left, plans: []});
      const right = TIMELINE_LEFT_PX + Math.floor(toColumn(this.getEndTime(index)));
      Object.assign(columns.at(-1), {width: Math.max(right - left, 1)}).plans.push(plan);
    }
    return columns;
  }

  drawRows() {
    const context = resetCanvas(this.canvas), columns = this.groupByColumn();
    let top = 0, plot;
    const addRow = (title, height, yRange) => {
      plot = new Plot(context, {left: TIMELINE_LEFT_PX, top, width: this.plotWidth, height}, this.range, yRange);
      plot.drawText(title, 0, top + height / 2, "left");
      top += height;
    };
    for (const {title, getColorName} of this.bands) {
      addRow(title, BAND_HEIGHT_PX, [0, 1]);
      top += BAND_GAP_PX;
      for (const {left, width, plans} of columns) {
        const colorNames = plans.map(getColorName).filter(Boolean);
        if (!colorNames.length) continue;
        const rarestName = colorNames.find(name => name === "stop") ?? colorNames.find(name => name !== "network");
        context.fillStyle = getColor(rarestName ?? "network");
        context.fillRect(left, plot.top, width, plot.height);
      }
    }
    for (const {title, getValue} of this.charts) {
      const values = columns.map(({plans}) => getRange(plans.map(plan => Math.abs(getValue(plan) ?? 0)))[1]);
      top += CHART_GAP_PX;
      addRow(title, CHART_HEIGHT_PX, [0, roundUpToTickStep(getRange(values)[1] || 1)]);
      plot.drawYTicks(1);
      context.fillStyle = getColor("dim");
      columns.forEach(({left, width}, index) =>
        context.fillRect(left, plot.bottom, width, plot.toPixelY(values[index]) - plot.bottom));
    }
    plot.drawXAxis("time since the first plan (s)");
    this.canvas.ariaLabel = `Timeline from ${formatTime(this.range[0])} to ${formatTime(this.range[1])}`;
    Object.assign(this, {plot, rowsImage: context.getImageData(0, 0, this.canvas.width, this.canvas.height)});
    this.drawCursor();
  }

  drawCursor() {
    const {plot} = this, startS = this.plans[this.selectedIndex].time, endS = this.getEndTime(this.selectedIndex);
    plot.context.putImageData(this.rowsImage, 0, 0);
    if (endS < this.range[0] || startS > this.range[1]) return;
    const [left, right] = [startS, endS].map(timeS => plot.toPixelX(clamp(timeS, ...this.range)));
    Object.assign(plot.context, {strokeStyle: "white", lineWidth: 1.5});
    plot.context.strokeRect(left, 1, right - left, this.rowsHeight - 1);
  }
}
