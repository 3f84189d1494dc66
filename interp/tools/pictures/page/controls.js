// What the pointer, the keys and the buttons do.

const deepestZoom = 1e7;

let frame = 0;
function redraw() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(drawCharts);
}

function showTimes(start, seconds) {
  seconds = clamp(seconds, longestStep / deepestZoom, longestStep);
  view.start = clamp(start, 0, longestStep - seconds);
  view.end = view.start + seconds;
  byId("zoom").value = `${Number((longestStep / seconds).toPrecision(2))}×`;
  redraw();
}

const secondsInView = () => view.end - view.start;
const middleOf = ({ start, end }) => (start + end) / 2;
const showAll = () => showTimes(0, longestStep);
const pan = (seconds) => showTimes(view.start + seconds, secondsInView());

// The time `anchor` stays where it is: by default the chosen job's, if that is in view.
function zoom(factor, anchor = middleOf(view.chosen ?? view)) {
  if (anchor < view.start || anchor > view.end) anchor = middleOf(view);
  const seconds = clamp(secondsInView() / factor, longestStep / deepestZoom, longestStep);
  showTimes(anchor - ((anchor - view.start) * seconds) / secondsInView(), seconds);
}

function zoomTo(job) {
  const seconds = Math.max(8 * (job.end - job.start), longestStep / deepestZoom);
  showTimes(middleOf(job) - seconds / 2, seconds);
}

function reveal(job) {
  if (job.start < view.start || job.end > view.end) pan(middleOf(job) - middleOf(view));
  const { pitch } = timelineRows();
  const top = byId("timeline").getBoundingClientRect().top + job.rank * pitch;
  const hidden = byId("ruler").offsetHeight;
  scrollBy(0, top - clamp(top, hidden, innerHeight - pitch));
}

function choose(job, { reveals = true } = {}) {
  view.chosen = job ?? null;
  const isKin = (other) => other.scheduled && other.microbatch === job.microbatch;
  view.kin = job?.scheduled ? view.plan.jobs.filter(isKin) : [];
  if (job && reveals) reveal(job);
  showDetails();
  redraw();
  rememberChoice();
}

// The address names the job, so a link can point at it. Browsers limit how often it may change.
let addressTimer = 0;
function rememberChoice() {
  const address = view.chosen ? `#${addressOf(view.chosen)}` : location.href.split("#")[0];
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", address), 200);
}

// `next` gets the chosen job's rank and the job. With none chosen, the first in view is.
function move(next) {
  const { chosen, plan } = view;
  choose(chosen ? next(plan.ranks[chosen.rank], chosen) ?? chosen : nearestJob(plan.ranks[0].jobs, view.start));
}
const along = (steps) => move((rank, job) => {
  const jobs = job.beside ? rank.beside : rank.jobs;
  return jobs[jobs.indexOf(job) + steps];
});
const across = (steps) => move((_, job) => {
  const rank = view.plan.ranks[job.rank + steps];
  return rank && nearestJob(rank.jobs, middleOf(job));
});

function toggleCriticalPath() {
  view.critical = !view.critical;
  byId("critical").setAttribute("aria-pressed", view.critical);
  redraw();
}

function setDark(dark) {
  document.documentElement.classList.toggle("dark", dark);
  byId("theme").setAttribute("aria-pressed", dark);
  readTheme();
  redraw();
}

function showPlan(plan, address) {
  view.plan = plan;
  byId("title").textContent = plan.title;
  byId("caption").textContent = plan.caption;
  [...byId("plans").children].forEach((tab, i) => tab.setAttribute("aria-pressed", plans[i] === plan));
  showFigures(plan);
  showLegends(plan);
  showRanks(plan);
  drawCharts();
  choose(findJob(address));
}

// These scroll the page or press a button, unless the timeline has the focus.
const timelineKeys = {
  arrowleft: () => along(-1),
  arrowright: () => along(1),
  arrowup: () => across(-1),
  arrowdown: () => across(1),
  home: () => move((rank) => rank.jobs[0]),
  end: () => move((rank) => rank.jobs.at(-1)),
  enter: () => view.chosen && zoomTo(view.chosen),
};
const pageKeys = {
  "+": () => zoom(2),
  "=": () => zoom(2),
  "-": () => zoom(1 / 2),
  w: () => zoom(2),
  s: () => zoom(1 / 2),
  a: () => pan(-secondsInView() / 5),
  d: () => pan(secondsInView() / 5),
  0: showAll,
  b: () => move((_, job) => job.waitsFor),
  c: toggleCriticalPath,
  "/": () => byId("find").select(),
  escape: () => choose(null),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === byId("find")) return;
  const key = event.key.toLowerCase();
  const action = pageKeys[key] ?? (event.target === byId("timeline") && timelineKeys[key]);
  if (!action) return;
  event.preventDefault();
  action();
});

byId("find").addEventListener("input", ({ target }) => {
  const job = findJob(target.value);
  target.setAttribute("aria-invalid", target.value !== "" && !job);
  if (job) choose(job);
});
byId("find").addEventListener("keydown", ({ key, target }) => {
  if (key === "Enter") choose(findJob(target.value) ?? view.chosen);
  if (key === "Enter" || key === "Escape") byId("timeline").focus({ preventScroll: true });
});

// The time, rank and job that the pointer is on, in either chart.
function pointedAt({ target, offsetX, offsetY }) {
  const scale = timeScale();
  const time = scale.time(offsetX);
  const onMemory = target === byId("memory");
  const { pitch, height } = onMemory ? { pitch: memoryPitch(), height: Infinity } : timelineRows();
  const index = Math.floor(offsetY / pitch);
  const rank = view.plan.ranks[index];
  if (!rank || time < view.start || time > Math.min(view.end, view.plan.seconds)) return {};
  const slack = 2 / scale.perSecond;
  const isUnder = (job) => job.start - slack <= time && time <= job.end + slack;
  const onLink = offsetY - index * pitch > height;
  const job = (onLink ? rank.beside : [nearestJob(rank.jobs, time)]).find(isUnder);
  return { time, rank, index, job };
}

function showTooltip(event) {
  const { time, rank, index, job } = event ? pointedAt(event) : {};
  const tooltip = byId("tooltip");
  tooltip.hidden = !rank;
  view.pointer = time ?? null;
  drawMemory(timeScale());
  if (!rank) return;
  event.target.style.cursor = job ? "pointer" : "";
  tooltip.replaceChildren(
    element("strong", {}, job?.name ?? "idle"),
    job ? `  ${view.plan.kinds[job.kind].meaning}, ${formatSeconds(job.end - job.start)}` : "",
    `\nrank ${index} at ${formatSeconds(time)}: ${formatBytes(bytesAt(rank, time))} in use`);
  tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
}

// A wheel that has nothing to zoom out of scrolls the page, as it does over the memory.
function turnWheel(event) {
  const scale = timeScale();
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  const canZoom = event.deltaY < 0 || secondsInView() < longestStep;
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    pan(((event.deltaX || event.deltaY) * pixels) / scale.perSecond);
  } else if (event.ctrlKey || event.metaKey || (event.target === byId("timeline") && canZoom)) {
    const turn = clamp(event.deltaY * pixels * (event.ctrlKey ? 4 : 1), -200, 200);
    zoom(2 ** (-turn / 200), scale.time(event.offsetX));
  } else {
    return;
  }
  event.preventDefault();
}

for (const canvas of [byId("timeline"), byId("memory")]) {
  let press = null;
  canvas.addEventListener("wheel", turnWheel, { passive: false });
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    press = { x: event.clientX, start: view.start, dragged: false };
  });
  canvas.addEventListener("pointermove", (event) => {
    if (press) press.dragged ||= Math.abs(event.clientX - press.x) > 3;
    showTooltip(press?.dragged ? null : event);
    if (!press?.dragged) return;
    showTimes(press.start + (press.x - event.clientX) / timeScale().perSecond, secondsInView());
  });
  canvas.addEventListener("pointerup", (event) => {
    if (press && !press.dragged) choose(pointedAt(event).job, { reveals: false });
  });
  canvas.addEventListener("lostpointercapture", () => (press = null));
  canvas.addEventListener("pointerleave", () => showTooltip(null));
  canvas.addEventListener("dblclick", () => view.chosen && zoomTo(view.chosen));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
byId("theme").onclick = () => setDark(!document.documentElement.classList.contains("dark"));
byId("zoom-in").onclick = () => zoom(2);
byId("zoom-out").onclick = () => zoom(1 / 2);
byId("zoom-all").onclick = showAll;
byId("critical").onclick = toggleCriticalPath;
addEventListener("hashchange", () => choose(findJob(location.hash.slice(1))));
new ResizeObserver(redraw).observe(byId("ruler"));

for (const plan of plans.length > 1 ? plans : []) {
  const onclick = () => showPlan(plan, view.chosen ? addressOf(view.chosen) : "");
  byId("plans").append(element("button", { onclick }, plan.title));
}
setDark(prefersDark.matches);
showAll();
showPlan(plans[0], location.hash.slice(1));
byId("timeline").focus({ preventScroll: true, focusVisible: false });
