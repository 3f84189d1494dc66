// The parts of the page that are text. Strings only ever become text nodes.

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) node.append(child);
  return node;
}

function swatch(color) {
  const node = element("span", { className: "swatch" });
  node.style.background = color;
  return node;
}

const legendEntry = (color, meaning) => element("span", {}, swatch(color), meaning);

// Rows without a value are left out.
function facts(rows) {
  const pair = ([name, value]) => [element("dt", {}, name), element("dd", {}, value)];
  return element("dl", { className: "facts" }, rows.filter(([, value]) => value).flatMap(pair));
}

function jobLink(job) {
  const follow = () => {
    choose(job);
    byId("timeline").focus({ preventScroll: true });
  };
  return element("button", { className: "link", onclick: follow }, job.name);
}

const placedLink = (job) => [jobLink(job), ` on rank ${job.rank}`];

function describe(job) {
  const { meaning } = view.plan.kinds[job.kind];
  if (job.kind === "U") return `the gradient norm and the optimizer, on rank ${job.rank}`;
  const { layers } = view.plan.stages[job.stage];
  const holds = layers === "none" ? "no layers"
    : layers.includes("-") ? `layers ${layers.replace("-", "–")}`
    : `layer ${layers}`;
  const microbatch = job.scheduled ? `, microbatch ${job.microbatch}` : "";
  return `${meaning} of stage ${job.stage} (${holds})${microbatch}, on rank ${job.rank}`;
}

// A line may break between two tensors, but not inside one.
const unbroken = (shapes) => shapes.replace(/\w+ \[.*?\]/g, (tensor) => tensor.replaceAll(" ", "\u00a0"));

function opList(job) {
  const { texts } = view.plan;
  const longest = largest(job.ops, ([, , seconds]) => seconds);
  const replays = job.ops.filter(([, , , replay]) => replay).length;
  const item = ([name, shapes, seconds, replay]) => {
    const node = element("li", {},
      element("span", {}, texts[name].split(/(?<=:)/).flatMap((part) => [part, element("wbr", {})])),
      element("span", {}, formatSeconds(seconds)),
      element("span", { className: "faint" }, replay ? "recomputed: " : "", unbroken(texts[shapes])));
    node.style.setProperty("--share", formatShare(longest > 0 ? seconds / longest : 0));
    return node;
  };
  return [
    element("h3", {}, `Ops: ${job.ops.length}`, replays > 0 ? `, ${replays} of them recomputed` : ""),
    element("ol", { className: "ops" }, job.ops.map(item)),
  ];
}

function jobDetails(job) {
  const message = ({ from, bytes, seconds }) =>
    element("div", {}, `${formatBytes(bytes)} from `, placedLink(from), `, in ${formatSeconds(seconds)}`);
  const isSent = (input) => job.messages.some(({ from }) => from === input);
  const readers = view.kin.filter((other) => other.input === job);
  return [
    element("div", {},
      element("h2", {}, swatch(job.color), job.name),
      element("p", { className: "faint" }, describe(job))),
    job.why ? element("p", { className: "why" }, job.why) : [],
    facts([
      ["takes", formatSeconds(job.end - job.start)],
      ["from", `${formatSeconds(job.start)} to ${formatSeconds(job.end)}`],
      ["recomputes", job.replayEnd > job.start &&
        `for ${formatSeconds(job.replayEnd - job.start)}, before its gradient is needed`],
      ["idle before", job.idle > 0 && formatSeconds(job.idle)],
      ["waits for", job.waitsFor && placedLink(job.waitsFor)],
      ["input from", job.input && !isSent(job.input) && placedLink(job.input)],
      ["receives", job.messages.length > 0 && job.messages.map(message)],
      ["needed by", readers.length > 0 && readers.map((other) => element("div", {}, placedLink(other)))],
      ["memory", job.bytes > 0 && `up to ${formatBytes(job.bytes)} in use`],
      ["critical path", job.critical ? "on it" : "not on it"],
    ]),
    job.ops.length > 0 ? opList(job) : [],
  ].flat();
}

function planDetails() {
  const rows = view.plan.summary.map((line) => line.match(/^(\S*)\s*(.*)$/).slice(1));
  return [element("h2", {}, "The plan"), facts(rows)];
}

function showDetails() {
  const job = view.chosen;
  byId("details").replaceChildren(...(job ? jobDetails(job) : planDetails()));
  byId("announcement").textContent = job ? `${job.name}: ${describe(job)}. ${job.why}` : "";
}

function showFigures(plan) {
  const figure = (name, className, ...value) =>
    element("div", {}, element("dt", {}, name), element("dd", { className }, value));
  const fits = plan.peak <= plan.memoryLimit;
  const limit = ` of ${formatBytes(plan.memoryLimit)}${fits ? "" : ": does not fit"}`;
  byId("figures").replaceChildren(
    figure("Predicted step", "", formatSeconds(plan.seconds)),
    figure("Bubble", "", formatShare(plan.bubble)),
    figure("Tokens a second", "", formatCount(plan.tokensPerSecond)),
    figure("MFU", "", formatShare(plan.mfu)),
    figure("Peak memory", fits ? "" : "alarm", formatBytes(plan.peak), element("small", {}, limit)));
}

function showLegends(plan) {
  const used = new Set(plan.jobs.map((job) => job.kind));
  if (plan.jobs.some((job) => job.replayEnd > job.start)) used.add("R");
  byId("legend").replaceChildren(
    ...Object.entries(plan.kinds)
      .filter(([letter]) => used.has(letter))
      .map(([, kind]) => legendEntry(kind.colors[0], kind.meaning)),
    plan.stages.length > plan.ranks.length ? "darker: a later chunk" : "");
  byId("memory-legend").replaceChildren(
    legendEntry("var(--resident)", "weights, their state and workspace"),
    legendEntry("var(--activations)", "activations"),
    showsLimit(plan) ? legendEntry("var(--alarm)", `the limit, ${formatBytes(plan.memoryLimit)}`) : "",
    "right: the peak");
}

function showRanks(plan) {
  const headings = ["rank", "idle", ...Object.keys(plan.ranks[0].parts), "peak", "during"];
  const cell = (content, className = "") => element("td", { className }, content);
  const row = (rank, index) => element("tr", {},
    element("th", { scope: "row" }, `${index}`),
    cell(formatSeconds(rank.idle)),
    Object.values(rank.parts).map((bytes) => cell(formatBytes(bytes))),
    cell(formatBytes(rank.peak), rank.peak > plan.memoryLimit ? "alarm" : ""),
    cell(jobLink(rank.peakJob)));
  byId("rank-table").replaceChildren(
    element("thead", {}, element("tr", {}, headings.map((text) => element("th", { scope: "col" }, text)))),
    element("tbody", {}, plan.ranks.map(row)));
}

