// The report's player, plots and tables. Text reaches the page only as text nodes.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const everybody = JSON.parse($("series").textContent);
const { summary } = data;
const video = $("video");
const INK = "#1d2330", GREY = "#586070", GRID = "#e4e7ec", SHADE = "#eef3fb";
const SIDES = ["left", "right"];
const MARGIN = { left: 40, right: 10, top: 22, bottom: 20 };

let time = summary.start, playing = false, hasClip = false, series = null, plots = [];

const words = (name) => name.replaceAll("_", " ");
const number = (value, digits = 0, unit = "") =>
  value == null ? "–" : (+value.toFixed(digits)).toFixed(digits) + unit;
const percent = (share) => number(share == null ? null : 100 * share, 0, "%");
const sideOf = (name) => SIDES.find((side) => name.startsWith(side + "_"));
const colourOf = (name) => data.sides[sideOf(name)] ?? INK;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function fill(id, title, ...children) {
  $(id).hidden = !children.length;
  $(id).replaceChildren(element("h2", title), ...children);
}

function table(id, title, head, rows, times = []) {
  const made = element("table", element("tr", ...head.map((cell) => element("th", cell))));
  rows.forEach((cells, i) => {
    const row = made.appendChild(element("tr", ...cells.map((cell) => element("td", cell))));
    if (i < times.length) Object.assign(row, { className: "seeks", onclick: () => seek(times[i]) });
  });
  fill(id, title, ...(rows.length ? [made] : []));
}

// The sample that is on screen at the playhead, or -1.
function currentRow() {
  const times = series?.times ?? [], now = time + 0.002;
  if (!(now >= times[0] && time <= times.at(-1) + 0.05)) return -1;
  let low = 0, high = times.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (times[middle] <= now) low = middle; else high = middle;
  }
  return low;
}

// A context in CSS pixels, cleared, and as sharp as the screen.
function context(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: "12px system-ui, sans-serif", lineJoin: "round" });
}

function stroke(pen, colour, width, points) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.beginPath();
  points.forEach((point, i) => point && (points[i - 1] ? pen.lineTo(...point) : pen.moveTo(...point)));
  pen.stroke();
}

function dot(pen, colour, radius, [x, y]) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

function ticks(low, high, most) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = unit * [1, 2, 5, 10].find((factor) => (high - low) / (factor * unit) <= most + 1e-9);
  const first = Math.ceil(low / step), count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, i) => +((first + i) * step).toPrecision(10));
}

// Lines have `values` at `xs`, a `colour`, and perhaps `filled` rows and a `spread`.
class Plot {
  constructor(title, xs, [start, end], xUnit, lines, shaded = []) {
    Object.assign(this, { title, xs, start, end: Math.max(end, start + 1e-3), xUnit, lines, shaded });
    let low = Infinity, high = -Infinity;
    for (const { values, spread } of lines) {
      values.forEach((value, i) => {
        if (value == null) return;
        low = Math.min(low, value - (spread?.[i] ?? 0));
        high = Math.max(high, value + (spread?.[i] ?? 0));
      });
    }
    if (low > high) low = high = 0;
    // A still joint must not look lively, so an axis of degrees spans 30 or more.
    const least = title.includes("°") ? 30 : 0.1;
    const margin = Math.max(0.06 * (high - low), (least - (high - low)) / 2);
    Object.assign(this, { low: low - margin, high: high + margin, still: element("canvas") });
    this.canvas = Object.assign(element("canvas"), { className: "plot", role: "img", ariaLabel: title });
  }

  x(value) {
    const width = this.width - MARGIN.left - MARGIN.right;
    return MARGIN.left + (width * (value - this.start)) / (this.end - this.start);
  }

  y(value) {
    const height = this.height - MARGIN.top - MARGIN.bottom;
    return MARGIN.top + (height * (this.high - value)) / (this.high - this.low);
  }

  timeAt(pixel) {
    return this.start + ((pixel - MARGIN.left) / (this.x(this.end) - MARGIN.left)) * (this.end - this.start);
  }

  // Everything but the playhead is drawn once.
  layOut() {
    [this.width, this.height] = [this.canvas.clientWidth, this.canvas.clientHeight];
    const pen = context(this.still, this.width, this.height);
    const [top, bottom] = [this.y(this.high), this.y(this.low)];
    pen.fillStyle = SHADE;
    for (const [from, to] of this.shaded) pen.fillRect(this.x(from), top, this.x(to) - this.x(from), bottom - top);
    Object.assign(pen, { fillStyle: GREY, textAlign: "right" });
    for (const tick of ticks(this.low, this.high, 5)) {
      stroke(pen, tick ? GRID : "#aab0bc", 1, [[MARGIN.left, this.y(tick)], [this.x(this.end), this.y(tick)]]);
      pen.fillText(tick, MARGIN.left - 5, this.y(tick) + 4);
    }
    pen.textAlign = "center";
    for (const tick of ticks(this.start, this.end, Math.max(2, this.width / 60))) {
      pen.fillText(tick + this.xUnit, Math.min(this.x(tick), this.width - 18), bottom + 14);
    }
    for (const { values, colour, filled = [], spread } of this.lines) {
      const points = values.map((value, i) => value != null && [this.x(this.xs[i]), this.y(value)]);
      pen.globalAlpha = 0.15;
      spread?.forEach((sd, i) => {
        const ends = [-sd, sd].map((by) => [points[i][0], this.y(values[i] + by)]);
        stroke(pen, colour, points[1][0] - points[0][0], ends);
      });
      pen.globalAlpha = 1;
      stroke(pen, colour, 1.7, points);
      for (const i of filled) { dot(pen, colour, 2.4, points[i]); dot(pen, "#fff", 1.4, points[i]); }
    }
    Object.assign(pen, { fillStyle: INK, textAlign: "left", font: "600 13px system-ui, sans-serif" });
    pen.fillText(this.title, MARGIN.left, 14);
    this.draw();
  }

  draw(row = null) {
    const pen = context(this.canvas);
    pen.drawImage(this.still, 0, 0, this.width, this.height);
    if (row === null) return;
    stroke(pen, "#d42a46", 1.5, [this.high, this.low].map((value) => [this.x(time), this.y(value)]));
    Object.assign(pen, { textAlign: "right", font: "600 13px system-ui, sans-serif" });
    this.lines.forEach(({ values, colour }, i) => {
      pen.fillStyle = colour;
      const text = number(values[row], this.high - this.low < 20 ? 2 : 0);
      pen.fillText(text, this.width - MARGIN.right - 44 * (this.lines.length - 1 - i), 14);
    });
  }
}

function drawPose(row) {
  const canvas = $("overlay"), pen = context(canvas), zoom = canvas.clientWidth / data.size[0];
  if (row < 0) return;
  const points = series.x[row].map((x, k) => x != null && [(x + 0.5) * zoom, (series.y[row][k] + 0.5) * zoom]);
  for (const [a, b] of data.limbs) {
    stroke(pen, "#19191e", 4, [points[a], points[b]]);
    stroke(pen, data.colours[a] === data.colours[b] ? data.colours[a] : data.sides.centre, 2.4, [points[a], points[b]]);
  }
  points.forEach((point, k) => point && dot(pen, data.colours[k], 2.8, point));
  // A pair's two angles stand on the outer sides of their joints.
  Object.assign(pen, { font: "600 12px system-ui, sans-serif", strokeStyle: "#19191e", lineWidth: 3.5 });
  for (const [name, { values, joint }] of Object.entries(series.angles)) {
    const side = sideOf(name);
    if (!side || values[row] == null) continue;
    const [x, y] = points[joint], text = number(values[row], 0, "°");
    const other = series.angles[name.replace(side, SIDES.find((each) => each !== side))];
    const apart = x - (points[other?.joint]?.[0] ?? x);
    const toRight = apart ? apart > 0 : side === "left";
    Object.assign(pen, { fillStyle: colourOf(name), textAlign: toRight ? "left" : "right" });
    const place = [x + (toRight ? 12 : -12), y + 4];
    pen.strokeText(text, ...place);
    pen.fillText(text, ...place);
  }
}

function draw() {
  const row = currentRow();
  $("seek").value = time;
  $("time").value = number(time, 2, " s");
  drawPose(row);
  for (const plot of plots) if (plot.follows) plot.draw(row);
}

function seek(to) {
  time = Math.min(Math.max(to, summary.start), summary.end);
  if (hasClip) video.currentTime = time - summary.start + 0.001;
  draw();
}

function play(on) {
  playing = on;
  $("play").textContent = on ? "Pause" : "Play";
  if (on && time >= summary.end) seek(summary.start);
  if (hasClip && on) video.play().catch(() => {}); // a quick pause cancels the request
  else video.pause();
}

function animate(last) {
  requestAnimationFrame((now) => {
    if (playing) {
      const ticked = time + ((now - last) / 1000) * $("rate").value;
      time = Math.min(hasClip ? summary.start + video.currentTime : ticked, summary.end);
      if (time >= summary.end || video.ended) { time = summary.end; play(false); }
      draw();
    }
    animate(now);
  });
}

// Names such as left_knee_flexion and right_knee_flexion, gathered under "knee flexion".
function paired(names) {
  const groups = new Map();
  for (const name of names) {
    const key = words(sideOf(name) ? name.slice(name.indexOf("_") + 1) : name);
    groups.set(key, [...(groups.get(key) ?? []), name]);
  }
  return [...groups];
}

function showPlots(person) {
  const shaded = person.gait?.step_list.filter((step) => step.side === "left").map((step) => [step.start, step.time])
    ?? person.repetition_list.map((each) => [each.start, each.end]);
  const overTime = (title, lines) => {
    const plot = new Plot(title, series.times, [summary.start, summary.end], " s", lines, shaded);
    plot.canvas.onpointerdown = plot.canvas.onpointermove = (event) => {
      if (event.buttons) seek(plot.timeAt(event.offsetX));
    };
    return Object.assign(plot, { follows: true });
  };
  plots = paired(Object.keys(series.angles)).map(([title, names]) =>
    overTime(`${title} (°)`, names.map((name) => ({ ...series.angles[name], colour: colourOf(name) }))));
  if (series.signal) {
    plots.unshift(overTime(`${person.repetition_signal} (% of height)`, [{ values: series.signal, colour: INK }]));
  }
  for (const [title, names] of series.speeds ? paired(data.names) : []) {
    const lines = names.map((name) => ({ values: series.speeds[data.names.indexOf(name)], colour: colourOf(name) }));
    if (lines.some(({ values }) => values.some((value) => value != null))) {
      plots.push(overTime(`speed of ${title} (${person.unit}/s)`, lines));
    }
  }
  const key = (shaded.length ? `${person.gait ? "Left steps" : "Repetitions"} are shaded. ` : "")
    + "Rings mark gaps that were filled. Click a plot to go there.";
  fill("plots", "Over time", ...plots.map((plot) => plot.canvas), element("small", key));

  const cycles = person.gait?.cycles ?? {}, percents = Array.from({ length: 101 }, (_, i) => i);
  const means = paired(Object.keys(cycles)).map(([title, names]) => new Plot(`${title} (°)`, percents, [0, 100], "%",
    names.map((name) => ({ values: cycles[name].mean, spread: cycles[name].sd, colour: colourOf(name) }))));
  fill("cycles", "Mean gait cycle, from one strike of the same foot to the next",
    ...(means.length ? [element("div", ...means.map((plot) => plot.canvas))] : []));
  plots.push(...means);
}

function showFigures(person) {
  const { gait, repetition_list: repetitions } = person;
  const mean = (key) => repetitions.reduce((sum, each) => sum + each[key], 0) / repetitions.length;
  const both = (pair, unit) => `${number(pair.left, 2)} / ${number(pair.right, 2, unit)}`;
  const figures = [
    repetitions.length && ["repetitions", `${repetitions.length}`],
    repetitions.length && ["mean depth", person.height_m ? number(mean("depth_m"), 2, " m") : `${percent(mean("depth"))} of height`],
    repetitions.length && ["tempo, out / back", `${number(mean("out_seconds"), 1)} / ${number(mean("back_seconds"), 1, " s")}`],
    gait && ["steps", `${gait.steps}`],
    gait && ["steps a minute", number(gait.cadence)],
    gait && ["step time, left / right", both(gait.step_seconds, " s")],
    gait && ["its asymmetry", number(gait.step_seconds.asymmetry, 1, "%")],
    gait?.speed_m_s && ["step length, left / right", both(gait.step_length_m, " m")],
    gait?.speed_m_s && ["speed", number(gait.speed_m_s, 2, " m/s")],
    ["frames missing", percent(person.missing)],
  ];
  $("figures").replaceChildren(...figures.filter(Boolean).map(([label, value]) =>
    Object.assign(element("div", element("b", value), label), { className: "figure" })));
}

function showTables(person) {
  const angles = Object.keys(series.angles), metres = (cell) => (person.height_m ? [cell] : []);
  table("ranges", "Range of motion", ["angle", "least", "most", "range", "left − right", "missing"],
    angles.map((name) => {
      const { min, max, range, missing } = person.angles[name];
      const difference = sideOf(name) === "left" ? number(person.left_minus_right[name.slice(5)], 0, "°") : "";
      return [words(name), ...[min, max, range].map((x) => number(x, 0, "°")), difference, percent(missing)];
    }));
  const repetitions = person.repetition_list, steps = person.gait?.step_list ?? [], groups = paired(angles);
  table("repetitions", "Repetitions, with the angles at each turn (left / right)",
    ["", "time", "out", "back", "depth, of height", ...metres("depth"), ...groups.map(([title]) => title)],
    repetitions.map((each, i) => [
      `${i + 1}`, ...[each.time, each.out_seconds, each.back_seconds].map((x) => number(x, 2, " s")),
      percent(each.depth), ...metres(number(each.depth_m, 2, " m")),
      ...groups.map(([, names]) => names.map((name) => number(each.angles[name], 0, "°")).join(" / ")),
    ]), repetitions.map((each) => each.time));
  table("steps", "Steps", ["foot", "strikes at", "step time", ...metres("length")],
    steps.map((step) => [step.side, number(step.time, 2, " s"), number(step.seconds, 2, " s"), ...metres(number(step.length_m, 2, " m"))]),
    steps.map((step) => step.time));
  const digits = person.height_m ? 2 : 0, unit = ` ${person.unit}/s`;
  table("points", "Points", ["point", "mean speed", "top speed", "filled", "missing"],
    data.names.map((name) => {
      const point = person.points[name];
      return [name, number(point.mean_speed, digits, unit), number(point.top_speed, digits, unit), percent(point.filled), percent(point.missing)];
    }));
}

function layOut() {
  for (const plot of plots) plot.layOut();
  draw();
}

function show(index) {
  const person = summary.people[index], notes = [...summary.notes, ...(person?.notes ?? [])];
  if (data.others) notes.push(`${data.others} more people are in the JSON and CSV files. Name one with --person.`);
  fill("notes", "Notes", ...(notes.length ? [element("ul", ...notes.map((note) => element("li", note)))] : []));
  if (person) {
    series = everybody[index];
    showFigures(person);
    showPlots(person);
    showTables(person);
  }
  for (const section of document.querySelectorAll("section:empty")) section.hidden = true;
  layOut();
  if (person) seek(Math.min(Math.max(time, person.start), person.end));
}

document.title = $("title").textContent = summary.source.split(/[\\/]/).filter(Boolean).at(-1) ?? "Clip";
$("stage").style.aspectRatio = data.size.join(" / ");
$("stage").style.maxWidth = `${(70 * data.size[0]) / data.size[1]}vh`;
$("person").append(...summary.people.map((person, i) => new Option(person.id, i)));
$("chooser").hidden = !summary.people.length;
Object.assign($("seek"), { min: summary.start, max: summary.end, oninput: () => seek(+$("seek").value) });
$("person").onchange = () => show(+$("person").value);
$("play").onclick = () => play(!playing);
$("rate").onchange = () => { video.playbackRate = +$("rate").value; };
onresize = layOut;

if ($("clip").textContent) {
  const text = atob($("clip").textContent), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  video.onloadedmetadata = () => { hasClip = true; seek(time); play(playing); };
  video.onerror = () => { hasClip = false; }; // the skeleton then plays alone
  video.src = URL.createObjectURL(new Blob([bytes], { type: "video/mp4" }));
}
show(0);
animate(performance.now());
