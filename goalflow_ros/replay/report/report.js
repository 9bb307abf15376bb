// Connects the views to the selected plan.
const PLAYBACK_PERIOD_MS = 100;

addEventListener("DOMContentLoaded", () => {
  const report = readReport(), {plans, baseline} = report, slider = getElement("slider");
  showSummary(report);
  if (!plans.length) return;
  const timeline = new Timeline(report, selectPlan), pathView = new PathView(report);
  let playbackTimer = null;

  function selectPlan(index) {
    slider.value = index;
    showPlan(report, index);
    showDetail(report, index);
    timeline.selectPlan(index);
    pathView.selectPlan(index);
  }

  function togglePlayback() {
    if (!playbackTimer && +slider.value === plans.length - 1) selectPlan(0);
    const advancePlan = () => +slider.value < plans.length - 1 ? selectPlan(+slider.value + 1) : togglePlayback();
    playbackTimer = playbackTimer ? clearInterval(playbackTimer) : setInterval(advancePlan, PLAYBACK_PERIOD_MS);
    getElement("play").textContent = playbackTimer ? "Pause" : "Play";
  }

  listStops(report, selectPlan);
  if (baseline) listDifferences(report, selectPlan);
  fillLegend("legend", [...new Set(plans.map(getCategory))].map(category => [`■ ${category}`, category]));
  const baselineEntries = baseline ? [["━ baseline", "baseline"]] : [];
  fillLegend("paths-legend", [["━ this run", "current"], ...baselineEntries, ["─ recorded", "dim"], ["○ 1 s", "dim"]]);
  slider.max = plans.length - 1;
  slider.oninput = () => selectPlan(+slider.value);
  getElement("play").onclick = togglePlayback;
  timeline.drawRows();
  selectPlan(0);
  new ResizeObserver(() => {
    timeline.drawRows();
    pathView.selectPlan(+slider.value);
  }).observe(getElement("timeline"));
});
