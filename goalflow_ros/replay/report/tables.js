// The report's text and tables. Data is inserted as text, never as markup.
const MAX_INTERVAL_GAP_S = 1;  // plans of one type of difference that are at most this far apart share a row
const DIGEST_PATTERN = /^[0-9a-f]{64}$/, DIGEST_PREFIX_LENGTH = 12;

const createElement = (tag, textContent, className = "") =>
  Object.assign(document.createElement(tag), {textContent, className});

function createRow(cells, cellTag = "td", className = "") {
  const row = createElement("tr", "", className);
  for (const cell of cells) row.appendChild(createElement(cellTag, "")).append(cell ?? "");
  return row;
}

function fillTable(id, header, rows, emptyText = "none") {
  const table = getElement(id);
  table.replaceChildren(...(header && rows.length ? [createRow(header, "th")] : []));
  for (const cells of rows) table.append(createRow(cells));
  if (!rows.length) table.append(createRow([emptyText], "td", "dim"));
}

function fillLegend(id, entries) {
  for (const [text, colorName] of entries) {
    getElement(id).appendChild(createElement("span", text)).style.color = getColor(colorName);
    getElement(id).append(" ");
  }
}

function formatValue(value) {
  if (value === null) return "–";
  if (DIGEST_PATTERN.test(value)) return `${value.slice(0, DIGEST_PREFIX_LENGTH)}…`;
  return typeof value === "string" && value ? value : JSON.stringify(value);
}

function showSummary({plans, summary, run, baseline}) {
  const addMessage = (text, className) => getElement("messages").append(createElement("p", text, className));
  const runRows = Object.entries(run ?? {}).flatMap(([section, values]) =>
    Object.entries(values).map(([key, value]) => [section, key, formatValue(value)]));
  fillTable("run", null, runRows);
  if (!summary) return addMessage("The replay did not finish; the results are partial.", "level1");
  const details = run && [`version ${run.software.goalflow_ros}`, `model: ${run.model.name}`, run.software.execution];
  getElement("bag").textContent = [summary.bag, ...details ?? []].join(" · ");
  const networkFraction = ((summary.sources.network ?? 0) + (summary.sources.alternative ?? 0)) / (plans.length || 1);
  const metrics = {
    "cycles": summary.cycles,
    "stops": summary.stops,
    "plans from the network": `${Math.round(100 * networkFraction)}%`,
    "mean deviation from the recording":
      summary.mean_deviation === null ? "–" : `${summary.mean_deviation.toFixed(2)} m`,
    "cycle p50 / p99": summary.cycle_ms.p50 ? `${summary.cycle_ms.p50} / ${summary.cycle_ms.p99} ms` : "–",
  };
  for (const [name, value] of Object.entries(metrics)) {
    getElement("metrics").appendChild(createElement("div", name)).prepend(createElement("b", value));
  }
  for (const text of summary.notes) addMessage(`Note: ${text}`, "dim");
  for (const text of summary.warnings) addMessage(`Warning: ${text}`, "level1");
  if (baseline) addMessage(`Baseline ${baseline.out}: ${baseline.message}`, baseline.same ? "" : "level2");
  fillTable("topics", null, Object.entries(summary.topics));
  const unusedTopics = Object.entries(summary.unused_topics);
  fillTable("unused-topics", null, unusedTopics);
  if (unusedTopics.length) addMessage(`Unused topics: ${unusedTopics.length}; the reasons are listed below.`, "level1");
}

function listStops({plans}, onSelect) {
  const createButton = (plan, index) =>
    Object.assign(createElement("button", formatTime(plan.time)), {onclick: () => onSelect(index)});
  const rows = plans.flatMap((plan, index) => plan.newStop ? [[createButton(plan, index), plan.reason]] : []);
  fillTable("stops", null, rows);
}

// Splits `plans`, which are in time order, wherever two neighbors are more than MAX_INTERVAL_GAP_S apart.
function splitIntoIntervals(plans) {
  const intervals = [];
  plans.forEach((plan, index) => {
    if (!index || Math.abs(plan.time - plans[index - 1].time) > MAX_INTERVAL_GAP_S) intervals.push([]);
    intervals.at(-1).push(plan);
  });
  return intervals;
}

// The button of an interval selects the plan with the largest distance from the baseline.
function listDifferences({plans, baseline, baselineOnlyPlans}, onSelect) {
  const getDistance = plan => plan.baseline?.distance ?? 0, differentPlans = plans.filter(plan => plan.isDifferent);
  const groups = [
    [differentPlans.filter(plan => plan.baseline), plan => `up to ${getDistance(plan).toFixed(3)} m apart`],
    [differentPlans.filter(plan => !plan.baseline), () => "only in this run"],
    [baselineOnlyPlans, () => "only in the baseline"],
  ];
  const intervals = groups.flatMap(([members, describePlan]) => splitIntoIntervals(members).map(interval => {
    const worstPlan = interval.reduce((worst, plan) => getDistance(plan) > getDistance(worst) ? plan : worst);
    const startText = interval.length > 1 ? `${interval[0].time.toFixed(2)} to ` : "";
    const button = createElement("button", startText + formatTime(interval.at(-1).time));
    button.onclick = () => {
      onSelect(plans.includes(worstPlan) ? plans.indexOf(worstPlan) : findPlanIndex(plans, worstPlan.time));
      getElement("timeline-toolbar").scrollIntoView();
    };
    return {startS: interval[0].time, cells: [button, interval.length, describePlan(worstPlan)]};
  }));
  intervals.sort((first, second) => first.startS - second.startS);
  fillTable("differences", ["time", "plans", "difference"], intervals.map(({cells}) => cells));
  const changeRows = (baseline.changes ?? []).map(change =>
    [change.section, change.key, formatValue(change.baseline), formatValue(change.current)]);
  const emptyText = baseline.changes ? "none" : "unknown, because the baseline has no run record";
  fillTable("changes", ["", "", "baseline", "this run"], changeRows, emptyText);
  getElement("comparison").hidden = false;
}

function showPlan({plans, baseline}, index) {
  const plan = plans[index];
  const deviation = plan.deviation === null ? "" : ` · ${plan.deviation} m from the recorded trajectory`;
  getElement("plan-title").textContent =
    `${formatTime(plan.time)} · ${plan.mode} · ${plan.source} · ${plan.speed} m/s${deviation}`;
  getElement("reason").textContent = plan.reason || plan.inputs.join("; ");
  if (!baseline) return;
  const {distance, caption} = plan.baseline ?? {};
  const description = plan.baseline ? [`up to ${distance.toFixed(3)} m apart`, caption] : ["no plan with this stamp"];
  getElement("baseline-plan").textContent = `Baseline: ${description.filter(Boolean).join(" · ")}`;
  getElement("baseline-plan").style.color = getColor(plan.isDifferent ? "baseline" : "dim");
}

// Only some cycles have a detail block. Shows the latest one at or before `index`.
function showDetail({plans, detailBlocks}, index) {
  const detail = parseBlock(detailBlocks.findLast(block => +block.dataset.cycle <= index) ?? detailBlocks[0]);
  if (!detail) return;
  getElement("image-caption").textContent = !detail.picture ? "No frame was planned at this time." :
    detail.cycle === index ? "" : `The image and the tables show ${formatTime(plans[detail.cycle].time)}.`;
  getElement("image").hidden = !detail.picture;
  if (detail.picture) getElement("image").src = `data:image/jpeg;base64,${detail.picture}`;
  const columns = ["rate (Hz)", "age (s)", "lost"];
  getElement("inputs").replaceChildren(createRow(["", "", ...columns], "th"), ...detail.statuses
    .filter(status => status.name.startsWith("input "))
    .map(({name, message, values, level}) =>
      createRow([name.slice("input ".length), message, ...columns.map(key => values[key])], "td", `level${level}`)));
  for (const name of ["safety", "timing"]) {
    const {values} = detail.statuses.find(status => status.name === name);
    fillTable(name, null, Object.entries(values).filter(([, text]) => text));
  }
}
