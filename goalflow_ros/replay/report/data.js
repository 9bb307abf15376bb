// Reads the JSON data blocks that follow the scripts, and pairs the plans with those of the baseline.
const MM_PER_M = 1000, NS_PER_S = 1e9;
const MIN_TIME_JUMP_S = 1;  // a smaller backward step is a plan that is older than the preceding watchdog stop

const findBlocks = blockType => [...document.querySelectorAll(`script.${blockType}`)];
const getCategory = plan => plan.mode === "arrived" ? "arrived" : plan.source;
const formatTime = timeS => `${timeS.toFixed(2)} s`;

// Returns null for the truncated last block of an interrupted replay.
function parseBlock(block) {
  try { return JSON.parse(block.textContent); } catch { return null; }
}

// Inverts `encode_path`: returns [x, y] pairs in m in the odometry frame.
function decodePath(deltasMm) {
  const points = [];
  for (let index = 0, x = 0, y = 0; index < deltasMm.length; index += 2) {
    points.push([(x += deltasMm[index]) / MM_PER_M, (y += deltasMm[index + 1]) / MM_PER_M]);
  }
  return points;
}

// Makes `time` monotonic: it continues after a backward jump of the stamps.
function removeTimeJumps(plans) {
  let offsetS = 0, previousS = 0;
  for (const plan of plans) {
    if (plan.time + offsetS < previousS - MIN_TIME_JUMP_S) offsetS = previousS - plan.time;
    previousS = plan.time = Math.max(previousS, plan.time + offsetS);
  }
}

// Sets `baseline` on each plan that has a counterpart. Returns the other baseline plans, each with a `time`.
function pairPlans(plans, baselinePlans) {
  const unpairedPlans = new Map(baselinePlans.map(plan => [`${plan.stamp} ${plan.occurrence}`, plan]));
  const occurrenceCounts = new Map();
  for (const plan of plans) {
    occurrenceCounts.set(plan.stamp, (occurrenceCounts.get(plan.stamp) ?? 0) + 1);
    const key = `${plan.stamp} ${occurrenceCounts.get(plan.stamp)}`;
    plan.baseline = unpairedPlans.get(key);
    unpairedPlans.delete(key);
  }
  const getTime = plan => Number(BigInt(plan.stamp) - BigInt(plans[0].stamp)) / NS_PER_S;
  return [...unpairedPlans.values()].map(plan => ({...plan, time: getTime(plan)}));
}

function readReport() {
  const readBlocks = blockType => findBlocks(blockType).map(parseBlock).filter(Boolean);
  const plans = readBlocks("cycle"), [summary] = readBlocks("summary"), [run] = readBlocks("run");
  const [baseline] = readBlocks("baseline");
  removeTimeJumps(plans);
  const baselineOnlyPlans = pairPlans(plans, readBlocks("baseline-plan"));
  for (const plan of plans) plan.isDifferent = !!baseline && !(plan.baseline?.distance <= baseline.tolerance);
  return {plans, summary, run, baseline, baselineOnlyPlans, detailBlocks: findBlocks("detail")};
}

// Returns the index of the last plan at or before `timeS`, or 0 if there is none.
const findPlanIndex = (plans, timeS) => Math.max(plans.findLastIndex(plan => plan.time <= timeS), 0);
