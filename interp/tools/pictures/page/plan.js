// The plans, as page.cpp writes them, and what the reader has chosen to see.

const byId = (id) => document.getElementById(id);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const largest = (items, measure) => items.reduce((most, item) => Math.max(most, measure(item)), 0);

// The first index at which `test` holds, given that it holds from there on.
function search(items, test) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

// To three figures, as the command prints them.
function scaled(value, step, units) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; ++unit) value /= step;
  return value.toFixed(unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2) + units[unit];
}
const formatBytes = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const formatSeconds = (seconds) => scaled(seconds * 1e6, 1000, [" us", " ms", " s"]);
const formatCount = (count) => scaled(count, 1000, ["", "K", "M", "B", "T"]);
const formatShare = (share) => `${(100 * share).toFixed(1)}%`;

// Turns lists into records, and indices into references.
function readPlan(plan) {
  const jobs = plan.jobs.map(
    ([name, kind, rank, stage, microbatch, start, end, replayEnd, idle, waitsFor, input, bytes, ops,
      why]) => ({
      name, kind, rank, stage, microbatch, start, end, replayEnd, idle, waitsFor, input, bytes, why,
      ops: plan.ops[ops],
      color: plan.kinds[kind].colors[stage],
      beside: plan.kinds[kind].beside,
      scheduled: "FBIW".includes(kind),
      critical: false,
      messages: [],
    }));
  // A rank's `jobs` follow each other, as do those `beside` them, on its links.
  const ranks = plan.ranks.map((rank) => ({ ...rank, peakJob: jobs[rank.peakJob], jobs: [], beside: [] }));
  for (const job of jobs) {
    job.waitsFor = jobs[job.waitsFor];
    job.input = jobs[job.input];
    ranks[job.rank][job.beside ? "beside" : "jobs"].push(job);
  }
  for (const [from, to, seconds, bytes] of plan.transfers) {
    jobs[to].messages.push({ from: jobs[from], seconds, bytes });
  }
  const criticalPath = plan.criticalPath.map((id) => jobs[id]);
  for (const job of criticalPath) job.critical = true;
  const hasLinks = ranks.some((rank) => rank.beside.length > 0);
  return { ...plan, jobs, ranks, criticalPath, hasLinks, peak: largest(ranks, (rank) => rank.peak) };
}

// Every rank has an update, and any other name is that of one job.
const addressOf = (job) => (job.kind === "U" ? `${job.name} ${job.rank}` : job.name).replace(" ", "-");

function findJob(text) {
  const wanted = text.trim().replace(/\s+/g, "-").toLowerCase();
  return view.plan.jobs.find((job) => job.name === wanted || addressOf(job).toLowerCase() === wanted);
}

// Of jobs that follow each other, the one at that time, or else the nearest.
function nearestJob(jobs, time) {
  const next = search(jobs, (job) => job.end > time);
  const [before, after] = [jobs[next - 1], jobs[next]];
  return !after || (before && time - before.end < after.start - time) ? before : after;
}

function bytesAt(rank, time) {
  return rank.memory[Math.max(search(rank.memory, ([at]) => at > time) - 1, 0)][1];
}

const plans = JSON.parse(byId("data").textContent).map(readPlan);
const longestStep = largest(plans, (plan) => plan.seconds);

const view = {
  plan: plans[0],
  start: 0,  // The times at the charts' edges.
  end: longestStep,
  chosen: null,
  kin: [],  // The chosen job's microbatch, on its way through all the stages.
  critical: false,
  pointer: null,  // The time under it.
};

