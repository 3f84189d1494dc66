// Draws the axis, the timeline and the memory. They are canvases, and only what is in view is drawn,
// so the time to draw hardly grows with the number of jobs.

// In pixels.
const gutter = { left: 62, right: 72 };
const linkHeight = 5;
const tallestChart = 8000;  // Browsers refuse canvases not much taller.
const font = "11px system-ui, Helvetica, Arial, sans-serif";

// The colors of page.css.
const theme = {};
function readTheme() {
  const style = getComputedStyle(document.documentElement);
  for (const name of ["lane", "rule", "ink", "faint", "accent", "alarm", "resident", "activations"]) {
    theme[name] = style.getPropertyValue(`--${name}`);
  }
}

// The map between times and pixels, which all three charts share.
function timeScale() {
  const width = Math.max(byId("timeline").clientWidth - gutter.left - gutter.right, 1);
  const perSecond = width / (view.end - view.start);
  return {
    width,
    perSecond,
    x: (time) => gutter.left + (time - view.start) * perSecond,
    time: (x) => view.start + (x - gutter.left) / perSecond,
  };
}

// From one rank's top to the next one's.
function rowPitch(total, least, most) {
  const ranks = view.plan.ranks.length;
  return Math.min(clamp(Math.floor(total / ranks), least, most), tallestChart / ranks);
}
const memoryPitch = () => rowPitch(360, 24, 110);
function timelineRows() {
  const links = view.plan.hasLinks ? linkHeight : 0;
  const pitch = rowPitch(540, 16 + links, 48);
  return { pitch, height: Math.max(pitch - links - (pitch > 24 ? 4 : 2), pitch / 2) };
}

function clearCanvas(id, height) {
  const canvas = byId(id);
  canvas.style.height = `${height}px`;
  const size = [canvas.clientWidth, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, canvas.clientWidth, height + 1);
  pen.font = font;
  pen.textBaseline = "middle";
  return pen;
}

function write(pen, text, x, y, align, color) {
  pen.textAlign = align;
  pen.fillStyle = color;
  pen.fillText(text, x, y);
}

// Labels each rank on both sides, and then runs `draw` inside the plot.
function drawRows(pen, scale, { pitch, height }, note, draw) {
  const { lane, faint, ink, alarm } = theme;
  const { ranks, seconds } = view.plan;
  ranks.forEach((rank, index) => {
    const top = index * pitch;
    pen.fillStyle = lane;
    pen.fillRect(gutter.left, top, clamp(scale.x(seconds) - gutter.left, 0, scale.width), height);
    if (index % Math.ceil(12 / pitch) !== 0) return;
    const color = view.chosen?.rank === index ? ink : faint;
    const { text, alarming } = note(rank);
    write(pen, `rank ${index}`, 2, top + height / 2, "left", color);
    write(pen, text, gutter.left + scale.width + gutter.right - 2, top + height / 2, "right",
          alarming ? alarm : color);
  });
  pen.save();
  pen.beginPath();
  pen.rect(gutter.left, 0, scale.width, ranks.length * pitch);
  pen.clip();
  draw();
  pen.restore();
}

function drawAxis(scale) {
  const pen = clearCanvas("axis", 28);
  const { rule, faint } = theme;
  const least = 90 / scale.perSecond;
  const power = 10 ** Math.floor(Math.log10(least));
  const tick = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
  const [factor, unit] = view.end >= 1 ? [1, "s"] : view.end >= 1e-3 ? [1e3, "ms"] : [1e6, "us"];
  const decimals = clamp(Math.ceil(-Math.log10(tick * factor) - 1e-9), 0, 12);
  for (let i = Math.ceil(view.start / tick); i * tick <= view.end; ++i) {
    const x = Math.round(scale.x(i * tick));
    write(pen, `${(i * tick * factor).toFixed(decimals)} ${unit}`, x, 9, "center", faint);
    pen.fillStyle = rule;
    pen.fillRect(x, 18, 1, 6);
  }
  // The line is the whole step, and its colored stretch the part in view.
  pen.fillStyle = rule;
  pen.fillRect(gutter.left, 24, scale.width, 2);
  const share = (view.end - view.start) / longestStep;
  if (share > 0.999) return;
  pen.fillStyle = theme.accent;
  pen.fillRect(gutter.left + (scale.width * view.start) / longestStep, 23,
               Math.max(scale.width * share, 3), 4);
}

function drawBar(pen, scale, from, to, top, height, fill, labels) {
  const left = Math.max(scale.x(from), gutter.left - 4);
  const room = Math.min(scale.x(to), gutter.left + scale.width + 4) - left;
  if (room < 0) return;
  pen.fillStyle = fill;
  if (room < 4) {
    const [first, last] = [left, left + room].map((x) => Math.round(x * devicePixelRatio));
    return pen.fillRect(first / devicePixelRatio, top, Math.max(last - first, 1) / devicePixelRatio, height);
  }
  pen.beginPath();
  pen.roundRect(left, top, room - 1, height, 2);
  pen.fill();
  const label = height >= 12 && room > 8 && labels.find((text) => pen.measureText(text).width + 3 < room);
  const color = pen.globalAlpha < 1 ? theme.ink : "#10151f";
  if (label) write(pen, label, left + (room - 1) / 2, top + height / 2 + 0.5, "center", color);
}

function bandOf(job, { pitch, height }) {
  const top = job.rank * pitch;
  return job.beside ? [top + height + 1, linkHeight - 1] : [top, height];
}

function drawJob(pen, scale, rows, job) {
  const band = bandOf(job, rows);
  if (job.replayEnd > job.start) {
    drawBar(pen, scale, job.start, job.replayEnd, ...band, view.plan.kinds.R.colors[job.stage],
            [`${job.stage}R${job.microbatch}`]);
  }
  drawBar(pen, scale, job.replayEnd, job.end, ...band, job.color,
          job.scheduled ? [job.name, `${job.microbatch}`] : [job.name]);
}

// Of the jobs that end within one pixel, only the first is drawn.
function drawJobs(pen, scale, rows, jobs) {
  const first = (time) => search(jobs, (job) => job.end > time);
  for (let i = first(view.start); i < jobs.length && jobs[i].start < view.end;) {
    drawJob(pen, scale, rows, jobs[i]);
    i = Math.max(i + 1, first(jobs[i].start + 1 / scale.perSecond));
  }
}

function drawArrow(pen, scale, rows, from, to) {
  if (from.rank === to.rank || to.end < view.start || from.end > view.end) return;
  const [x0, x1] = [scale.x(from.end), scale.x(to.replayEnd)];
  // Its ends lean towards each other, clear of the labels.
  const level = (job, other) => {
    const [top, height] = bandOf(job, rows);
    return top + height * (other.rank > job.rank ? 0.8 : 0.2);
  };
  const [y0, y1] = [level(from, to), level(to, from)];
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x1, y1);
  pen.stroke();
  pen.beginPath();
  pen.arc(x1, y1, rows.height > 20 ? 2.5 : 1.5, 0, 2 * Math.PI);
  pen.fill();
}

function drawTimeline(scale) {
  const { plan, chosen } = view;
  const rows = timelineRows();
  const pen = clearCanvas("timeline", plan.ranks.length * rows.pitch);
  const idle = (rank) => ({ text: `${Math.round((100 * rank.idle) / plan.seconds)}% idle` });
  drawRows(pen, scale, rows, idle, () => {
    const stressed = view.critical ? plan.criticalPath : view.kin;
    pen.globalAlpha = stressed.length > 0 ? 0.42 : 1;
    for (const rank of plan.ranks) {
      drawJobs(pen, scale, rows, rank.jobs);
      for (const job of rank.beside) drawJob(pen, scale, rows, job);
    }
    pen.globalAlpha = 1;
    for (const job of stressed) drawJob(pen, scale, rows, job);
    if (chosen) drawJob(pen, scale, rows, chosen);

    pen.strokeStyle = pen.fillStyle = view.critical ? theme.alarm : theme.ink;
    for (const job of stressed) {
      const cause = view.critical ? job.waitsFor : job.input;
      if (cause) drawArrow(pen, scale, rows, cause, job);
    }
    if (!chosen) return;
    const [top, height] = bandOf(chosen, rows);
    const [left, right] = [chosen.start, chosen.end].map((time) => clamp(scale.x(time), 0, 1e5));
    pen.strokeStyle = theme.ink;
    pen.lineWidth = 2;
    const out = right - left < 12 ? 5 : 0;  // A narrow job's frame stands off, so that it is seen.
    pen.strokeRect(left - out, top + 1 - out, right - left - 1 + 2 * out, height - 2 + 2 * out);
  });
}

// Within one pixel only the highest point is kept, so no peak is lost.
function memoryOutline(scale, points, bottom, y) {
  const outline = new Path2D();
  const right = Math.min(scale.x(view.plan.seconds), gutter.left + scale.width);
  let x = gutter.left;
  outline.moveTo(x, bottom);
  for (let i = Math.max(search(points, ([time]) => time > view.start) - 1, 0); x < right;) {
    let bytes = 0;
    let next = x;
    while (next < x + 1 && i < points.length) {
      bytes = Math.max(bytes, points[i][1]);
      next = ++i < points.length ? scale.x(points[i][0]) : Infinity;
    }
    outline.lineTo(x, y(bytes));
    x = Math.min(next, right);
    outline.lineTo(x, y(bytes));
  }
  outline.lineTo(x, bottom);
  return outline;
}

// A limit far above the peak would flatten the curves.
const showsLimit = (plan) => plan.memoryLimit < 1.5 * plan.peak;

function drawMemory(scale) {
  const { plan, chosen } = view;
  const pitch = memoryPitch();
  const height = Math.max(pitch - 4, pitch / 2);
  const pen = clearCanvas("memory", plan.ranks.length * pitch);
  const most = 1.04 * largest(plans, (p) => Math.max(p.peak, showsLimit(p) ? p.memoryLimit : 0));
  const { activations, resident, alarm } = theme;
  const peak = (rank) => ({ text: formatBytes(rank.peak), alarming: rank.peak > plan.memoryLimit });
  drawRows(pen, scale, { pitch, height }, peak, () => {
    const width = clamp(scale.x(plan.seconds) - gutter.left, 0, scale.width);
    plan.ranks.forEach((rank, index) => {
      const bottom = index * pitch + height;
      const y = (bytes) => bottom - (height * bytes) / most;
      const outline = memoryOutline(scale, rank.memory, bottom, y);
      pen.fillStyle = activations;
      pen.fill(outline);
      pen.fillStyle = resident;
      pen.fillRect(gutter.left, y(rank.resident), width, bottom - y(rank.resident));
      if (!showsLimit(plan)) return;
      pen.save();
      pen.fillStyle = alarm;
      pen.globalAlpha = 0.6;
      pen.fillRect(gutter.left, Math.round(y(plan.memoryLimit)), width, 1);
      pen.globalAlpha = 1;
      pen.beginPath();
      pen.rect(gutter.left, y(most), width, y(plan.memoryLimit) - y(most));
      pen.clip();
      pen.fill(outline);
      pen.restore();
    });
    pen.fillStyle = theme.ink;
    if (view.pointer !== null) pen.fillRect(scale.x(view.pointer), 0, 1, plan.ranks.length * pitch);
    if (!chosen) return;
    pen.fillStyle = theme.accent;
    pen.globalAlpha = 0.25;
    pen.fillRect(scale.x(chosen.start), chosen.rank * pitch,
                 Math.max((chosen.end - chosen.start) * scale.perSecond, 2), height);
  });
}

function drawCharts() {
  const scale = timeScale();
  drawAxis(scale);
  drawTimeline(scale);
  drawMemory(scale);
}

