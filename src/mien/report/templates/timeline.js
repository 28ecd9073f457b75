// Renders each track encoded by timeline_data.py as an SVG chart when it enters the viewport.
"use strict";

const FULL_SCALE = 250, MISSING = 255, LOW_QUALITY_FLAG = 1, SEGMENT_START_FLAG = 2;
const MARGIN_LEFT = 46, MARGIN_RIGHT = 14, FOREGROUND = "#222", MUTED = "#595959";
const PANELS = [
  { name: "Probability", y: 8, height: 100, tickLabels: ["0", "", "1"] },
  { name: "Intensity", y: 124, height: 76, tickLabels: ["0", "", "1"] },
  { name: "Yaw", y: 216, height: 52, tickLabels: ["−90°", "0°", "90°"] },
];
const PANEL_GAP = 16, CURVE_HEIGHT = 52, ROW_HEIGHT = 12, HEAT_LEVEL_COUNT = 10, MAX_READOUT_COLUMNS = 3;
const MIN_SPAN_S = 0.5, PRINT_WIDTH = 900, TITLE_HEIGHT = 24;
const TICK_INTERVALS_S = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
const CLASSES = JSON.parse(document.querySelector("[data-classes]")?.dataset.classes ?? "[]");
const textContext = document.createElement("canvas").getContext("2d");
textContext.font = "12px sans-serif";
let isPrinting = false;

function appendSvg(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function formatTimestamp(timeS, digits) {
  const rounded = Number(timeS.toFixed(digits));
  const hours = Math.floor(rounded / 3600), minutes = Math.floor(rounded / 60) % 60;
  const seconds = (rounded % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${seconds}`;
}

function decodeTrack(text) {
  const track = JSON.parse(text), binary = atob(track.samples);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const extraCount = track.panels.flatMap(({ columns }) => columns).length;
  const count = bytes.length / (7 + CLASSES.length + extraCount), view = new DataView(bytes.buffer);
  const times = new Float64Array(count).map((_, i) => view.getUint32(4 * i, true) / 1000);
  const getSeries = (index) => bytes.subarray((4 + index) * count, (5 + index) * count);
  const scores = CLASSES.map((_, index) => getSeries(3 + index));
  let seriesIndex = 3 + CLASSES.length, plotBottom = PANELS.at(-1).y + PANELS.at(-1).height;
  const panels = track.panels.map((panel) => {
    const { columns, range: [low, high], unit } = panel, isHeatMap = columns.length > 1;
    const y = plotBottom + PANEL_GAP, height = isHeatMap ? ROW_HEIGHT * columns.length : CURVE_HEIGHT;
    plotBottom = y + height;
    const ticks = isHeatMap ? [] : [low, (low + high) / 2, high];
    const tickLabels = ticks.map((tick) => `${tick}${unit}`.replace("-", "−"));
    return { ...panel, y, height, isHeatMap, tickLabels, series: columns.map(() => getSeries(seriesIndex++)) };
  });
  return { ...track, times, flags: getSeries(0), intensity: getSeries(1), yaw: getSeries(2), scores, panels, plotBottom };
}

class Timeline {
  constructor(container) {
    this.container = container;
    this.track = decodeTrack(container.dataset.track);
    this.svg = appendSvg(container, "svg", { role: "img", tabindex: 0, "font-family": "sans-serif", "font-size": 12 });
    const controls = container.appendChild(document.createElement("div"));
    controls.className = "controls";
    for (const [label, title, handler] of [
      ["+", "Zoom in", () => this.shiftRange(0.25, -0.25)],
      ["−", "Zoom out", () => this.shiftRange(-0.5, 0.5)],
      ["←", "Earlier", () => this.shiftRange(-0.5, -0.5)],
      ["→", "Later", () => this.shiftRange(0.5, 0.5)],
      ["All", "Show all", () => this.setRange(0, Infinity)],
      ["Save SVG", "Save this view as a figure", () => this.saveSvg()],
    ]) {
      const button = document.createElement("button");
      controls.append(Object.assign(button, { textContent: label, title, onclick: handler }));
    }
    this.readout = controls.appendChild(document.createElement("span"));
    this.readout.className = "readout";
    this.readout.role = "status";
    this.addListeners();
    // Zoom to a short track, which would be too narrow on the full time axis.
    const { times, end } = this.track, first = times[0], last = this.getSampleEnd(times.length - 1);
    if (last - first < end / 2) this.setRange(first, last);
    else this.setRange(0, Infinity);
    new ResizeObserver(() => {
      if (container.clientWidth && container.clientWidth !== this.width) this.drawChart();
    }).observe(container);
  }

  addListeners() {
    // Clamped to the plot area, so that a drag past the edge ends at the edge.
    const getPointerX = (event) =>
      Math.max(MARGIN_LEFT, Math.min(event.clientX - this.svg.getBoundingClientRect().left, this.width - MARGIN_RIGHT));
    let from = null;
    this.svg.onpointerdown = (event) => {
      from = getPointerX(event);
      this.svg.setPointerCapture(event.pointerId);
      this.updateCursor(from, from);
    };
    this.svg.onpointermove = (event) => this.updateCursor(from ?? getPointerX(event), getPointerX(event));
    this.svg.onpointerup = (event) => {
      const ends = [from ?? getPointerX(event), getPointerX(event)].sort((a, b) => a - b);
      if (ends[1] - ends[0] > 6) this.setRange(...ends.map((x) => this.toTime(x)));
      from = null;
    };
    this.svg.onpointercancel = this.svg.onpointerleave = () => {
      from = null;
      this.cursor.setAttribute("width", 0);
    };
    this.svg.onkeydown = (event) => this.handleKey(event);
  }

  /** Move the cursor by one sample, or by ten with Shift; Home and End jump to the track's ends. */
  handleKey(event) {
    const { times } = this.track, stride = event.shiftKey ? 10 : 1;
    const offset = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity }[event.key];
    if (!offset) return;
    event.preventDefault();
    const index = (this.cursorIndex ?? this.findSampleIndex(this.start)) + offset;
    const timeS = times[Math.max(0, Math.min(index, times.length - 1))];
    const halfSpan = (this.end - this.start) / 2;
    if (timeS < this.start || timeS > this.end) this.setRange(timeS - halfSpan, timeS + halfSpan);
    this.updateCursor(this.toX(timeS), this.toX(timeS), timeS);
  }

  shiftRange(startFraction, endFraction) {
    const span = this.end - this.start;
    this.setRange(this.start + startFraction * span, this.end + endFraction * span);
  }

  setRange(start, end) {
    const duration = Math.max(this.track.end, MIN_SPAN_S);
    const span = Math.min(Math.max(end - start, MIN_SPAN_S), duration);
    this.start = Math.max(0, Math.min((start + end - span) / 2, duration - span));
    this.end = this.start + span;
    this.drawChart();
  }

  toX(timeS) {
    const fraction = (timeS - this.start) / (this.end - this.start);
    return Math.round(10 * (MARGIN_LEFT + fraction * (this.width - MARGIN_LEFT - MARGIN_RIGHT))) / 10;
  }

  toTime(x) {
    return this.start + ((x - MARGIN_LEFT) / (this.width - MARGIN_LEFT - MARGIN_RIGHT)) * (this.end - this.start);
  }

  /** Return the index of the last sample at or before `timeS`, or 0. */
  findSampleIndex(timeS) {
    return Math.max(0, this.track.times.findLastIndex((time) => time <= timeS));
  }

  /** Return the end time of sample `i`, in seconds. */
  getSampleEnd(i) {
    const { times, flags, step } = this.track;
    const isSegmentEnd = i + 1 === times.length || flags[i + 1] & SEGMENT_START_FLAG;
    return isSegmentEnd ? times[i] + (step || MIN_SPAN_S) : times[i + 1];
  }

  /** Return the visible contiguous segments, each as bins of samples that share a pixel column. */
  getVisibleSegments() {
    const { times, flags } = this.track, segments = [];
    const last = Math.min(this.findSampleIndex(this.end) + 1, times.length - 1);
    for (let i = this.findSampleIndex(this.start); i <= last; i++) {
      if (!segments.length || flags[i] & SEGMENT_START_FLAG) segments.push([]);
      const columns = segments.at(-1), x = this.toX(times[i]);
      if (columns.length && x - columns.at(-1).x < 1.5) columns.at(-1).stop = i + 1;
      else columns.push({ x, first: i, stop: i + 1 });
    }
    for (const columns of segments) {
      columns.push({ ...columns.at(-1), x: this.toX(this.getSampleEnd(columns.at(-1).stop - 1)) });
    }
    return segments;
  }

  drawChart() {
    this.width = (!isPrinting && this.container.clientWidth) || PRINT_WIDTH;
    const { svg, track } = this, plotWidth = this.width - MARGIN_LEFT - MARGIN_RIGHT;
    svg.replaceChildren();
    appendSvg(svg, "title", {}, track.title);
    // Each chart needs its own pattern id: a pattern inside a collapsed chart does not render.
    const id = (this.id ??= `hatch-${Timeline.count++}`);
    const tile = { width: 7, height: 7, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
    appendSvg(appendSvg(svg, "pattern", { id, ...tile }), "rect", { width: 1, height: 7, fill: MUTED, opacity: 0.55 });
    const frame = { x: MARGIN_LEFT, width: plotWidth, height: this.track.plotBottom + 1, viewBox: `${MARGIN_LEFT} 0 ${plotWidth} ${this.track.plotBottom + 1}` };
    const plot = appendSvg(svg, "svg", frame), segments = this.getVisibleSegments();
    this.drawScores(plot, segments);
    this.drawEpisodes(plot);
    this.drawCurve(plot, segments, track.intensity, PANELS[1]);
    this.drawCurve(plot, segments, track.yaw, PANELS[2]);
    for (const panel of track.panels) {
      if (panel.isHeatMap) this.drawHeatMap(plot, segments, panel);
      else this.drawCurve(plot, segments, panel.series[0], panel);
    }
    const hasLowQuality = this.drawLowQuality(plot, segments, `url(#${id})`);
    this.drawAxes();
    const height = this.drawLegend(hasLowQuality ? [...CLASSES, ["low quality", `url(#${id})`]] : CLASSES);
    this.cursor = appendSvg(plot, "rect", { height: this.track.plotBottom, width: 0, fill: FOREGROUND, opacity: 0.3 });
    for (const [name, value] of Object.entries({ width: this.width, height })) svg.setAttribute(name, value);
    svg.setAttribute("viewBox", `0 0 ${this.width} ${height}`);
  }

  drawScores(plot, segments) {
    const sums = segments.map((columns) => columns.map(() => 0));
    const traceEdge = (s) => segments[s].map(({ x }, c) => formatPoint(x, sums[s][c], PANELS[0]));
    CLASSES.forEach(([, fill], k) => {
      const shapes = segments.map((columns, s) => {
        const below = traceEdge(s).reverse();
        columns.forEach((column, c) => (sums[s][c] += computeBinStats(this.track.scores[k], column).mean));
        return `M${traceEdge(s).join(" ")} ${below.join(" ")}Z`;
      });
      appendSvg(plot, "path", { class: "scores", d: shapes.join(""), fill });
    });
  }

  /** Draw each column's mean as a line, over a band from its minimum to its maximum. */
  drawCurve(plot, segments, values, panel) {
    if (values.every((value) => value === MISSING)) {
      appendSvg(plot, "text", { x: MARGIN_LEFT + 8, y: panel.y + 16, fill: MUTED }, "Not measured");
      return;
    }
    let line = "", band = "";
    for (const columns of segments.flatMap((segment) => splitAtMissingBins(segment, values))) {
      const binStats = columns.map((column) => computeBinStats(values, column));
      const traceEdge = (name) => columns.map(({ x }, c) => formatPoint(x, binStats[c][name], panel));
      line += `M${traceEdge("mean").join(" ")}`;
      band += `M${traceEdge("high").join(" ")} ${traceEdge("low").reverse().join(" ")}Z`;
    }
    appendSvg(plot, "path", { d: band, fill: FOREGROUND, opacity: 0.18 });
    const stroke = { stroke: FOREGROUND, "stroke-width": 1.2, "stroke-linejoin": "round" };
    appendSvg(plot, "path", { class: "curve", d: line, fill: "none", ...stroke });
  }

  /** Draw each bin's maximum, as one path for each level of opacity. */
  drawHeatMap(plot, segments, { y, series }) {
    const paths = Array(HEAT_LEVEL_COUNT + 1).fill("");
    series.forEach((values, row) => {
      for (const columns of segments) {
        const levels = columns.map((column) => Math.round((HEAT_LEVEL_COUNT * computeBinStats(values, column).high) / FULL_SCALE));
        for (let first = 0, c = 1; c < columns.length; c++) {
          if (levels[c] === levels[first] && c + 1 < columns.length) continue;
          const left = columns[first].x;
          paths[levels[first]] += `M${left} ${y + row * ROW_HEIGHT}H${columns[c].x}v${ROW_HEIGHT - 1}H${left}Z`;
          first = c;
        }
      }
    });
    paths.forEach((d, level) => {
      const opacity = 0.04 + (0.96 * level) / HEAT_LEVEL_COUNT;
      if (d) appendSvg(plot, "path", { class: "heat-map", d, fill: "#08457e", opacity, "shape-rendering": "crispEdges" });
    });
  }

  drawEpisodes(plot) {
    const { y, height } = PANELS[1];
    for (const [onset, apex, offset, k] of this.track.episodes) {
      if (offset < this.start || onset > this.end) continue;
      const x = this.toX(onset), width = Math.max(this.toX(offset) - x, 0.5);
      appendSvg(plot, "rect", { class: "episode", x, y, width, height, fill: CLASSES[k][1], opacity: 0.55 });
      if (width > 6) appendSvg(plot, "path", { d: `M${this.toX(apex)} ${y - 1}l-4 -7h8Z`, fill: FOREGROUND });
    }
  }

  drawLowQuality(plot, segments, fill) {
    const { times, flags } = this.track, spans = [];
    for (let i = segments[0][0].first; i < segments.at(-1).at(-1).stop; i++) {
      if (!(flags[i] & LOW_QUALITY_FLAG)) continue;
      if (spans.at(-1)?.[1] !== times[i]) spans.push([times[i]]);
      spans.at(-1)[1] = this.getSampleEnd(i);
    }
    if (!spans.length) return false;
    const buildPath = ({ y, height }) =>
      spans.map(([from, to]) => `M${this.toX(from)} ${y}H${this.toX(to)}v${height}H${this.toX(from)}Z`).join("");
    appendSvg(plot, "path", { class: "low-quality", d: [...PANELS, ...this.track.panels].map(buildPath).join(""), fill });
    // This bar marks segments that are too narrow to show the hatching.
    appendSvg(plot, "path", { d: buildPath({ y: 3, height: 4 }), fill: FOREGROUND });
    return true;
  }

  drawAxes() {
    const { svg } = this, plotWidth = this.width - MARGIN_LEFT - MARGIN_RIGHT;
    const addLabel = (x, y, anchor, text, attributes = {}) =>
      appendSvg(svg, "text", { x, y, fill: MUTED, "font-size": 11, "text-anchor": anchor, ...attributes }, text);
    for (const { name, y, height, tickLabels, isHeatMap, columns } of [...PANELS, ...this.track.panels]) {
      appendSvg(svg, "rect", { x: MARGIN_LEFT, y, width: plotWidth, height, fill: "none", stroke: "#bbb" });
      tickLabels.forEach((text, i) => addLabel(MARGIN_LEFT - 4, y + height * (1 - i / 2) + 4, "end", text));
      if (isHeatMap) columns.forEach((text, row) => addLabel(MARGIN_LEFT - 3, y + (row + 0.75) * ROW_HEIGHT, "end", text, { "font-size": 10 }));
      const centerY = y + height / 2;
      addLabel(11, centerY, "middle", name, { transform: `rotate(-90 11 ${centerY})`, fill: FOREGROUND });
    }
    const minInterval = ((this.end - this.start) * 64) / plotWidth;
    const step = TICK_INTERVALS_S.find((tick) => tick >= minInterval) ?? 3600 * Math.ceil(minInterval / 3600);
    for (let n = Math.ceil(this.start / step); n * step <= this.end; n++) {
      const x = this.toX(n * step), anchor = x > this.width - 24 ? "end" : "middle";
      appendSvg(svg, "path", { d: `M${x} ${this.track.plotBottom}v4`, stroke: MUTED });
      addLabel(x, this.track.plotBottom + 17, anchor, formatTimestamp(n * step, step < 1 ? 1 : 0), { class: "tick" });
    }
    addLabel(MARGIN_LEFT + plotWidth / 2, this.track.plotBottom + 32, "middle", `Time (${this.end < 3600 ? "" : "h:"}min:s)`, { fill: FOREGROUND });
  }

  /** Draw the legend, and return the total chart height in pixels. */
  drawLegend(entries) {
    let x = MARGIN_LEFT, y = this.track.plotBottom + 52;
    for (const [name, fill] of entries) {
      const width = 26 + textContext.measureText(name).width;
      if (x > MARGIN_LEFT && x + width > this.width) [x, y] = [MARGIN_LEFT, y + 17];
      appendSvg(this.svg, "rect", { x, y: y - 10, width: 11, height: 11, fill, stroke: "#bbb", "stroke-width": 0.5 });
      appendSvg(this.svg, "text", { x: x + 15, y, fill: FOREGROUND }, name);
      x += width;
    }
    return y + 10;
  }

  updateCursor(from, to, time = this.toTime(to)) {
    this.cursor.setAttribute("x", Math.min(from, to));
    this.cursor.setAttribute("width", Math.abs(to - from) + 1);
    const { times, flags, scores, intensity, yaw } = this.track;
    const i = (this.cursorIndex = this.findSampleIndex(time));
    const probabilities = CLASSES.map(([name], k) => ({ name, percent: Math.round((100 * scores[k][i]) / FULL_SCALE) }))
      .filter(({ percent }) => percent > 0)
      .sort((a, b) => b.percent - a.percent);
    const fields = time < times[i] || time > this.getSampleEnd(i) ? ["no face"] : [
      probabilities.map(({ name, percent }) => `${name} ${percent}%`).join(", "),
      intensity[i] !== MISSING && `intensity ${(intensity[i] / FULL_SCALE).toFixed(2)}`,
      yaw[i] !== MISSING && `yaw ${Math.round((180 * yaw[i]) / FULL_SCALE - 90)}°`,
      ...this.track.panels.map((panel) => formatPanelValues(panel, i)),
      flags[i] & LOW_QUALITY_FLAG && "low quality",
    ];
    this.readout.textContent = [formatTimestamp(time, 1), ...fields.filter(Boolean)].join(" · ");
  }

  saveSvg() {
    this.drawChart();
    // The page shows the title as a heading, so the exported copy needs its own.
    const figure = this.svg.cloneNode(true), height = this.svg.viewBox.baseVal.height + TITLE_HEIGHT;
    figure.setAttribute("height", height);
    figure.setAttribute("viewBox", `0 ${-TITLE_HEIGHT} ${this.width} ${height}`);
    appendSvg(figure, "text", { x: MARGIN_LEFT, y: -7, fill: FOREGROUND, "font-size": 14 }, this.track.title);
    const text = new XMLSerializer().serializeToString(figure);
    const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
    const download = `${this.track.title.split(/[\\/]/).at(-1)}.svg`;
    Object.assign(document.createElement("a"), { href, download }).click();
    URL.revokeObjectURL(href);
  }

  static count = 0;
}

function computeBinStats(values, { first, stop }) {
  let sum = 0, count = 0, low = FULL_SCALE, high = 0;
  for (let i = first; i < stop; i++) {
    if (values[i] === MISSING) continue;
    count++;
    sum += values[i];
    low = Math.min(low, values[i]);
    high = Math.max(high, values[i]);
  }
  return { mean: sum / count, low, high };
}

function splitAtMissingBins(columns, values) {
  const runs = [[]];
  for (const column of columns) {
    if (Number.isNaN(computeBinStats(values, column).mean)) runs.push([]);
    else runs.at(-1).push(column);
  }
  return runs.filter((run) => run.length);
}

/** Return a curve's value at sample `i`, or the largest values of a heat map. */
function formatPanelValues({ name, unit, columns, series, range: [low, high], isHeatMap }, i) {
  return columns
    .map((column, row) => ({ label: isHeatMap ? column : name.toLowerCase(), code: series[row][i] }))
    .filter(({ code }) => code !== MISSING)
    .sort((a, b) => b.code - a.code)
    .slice(0, MAX_READOUT_COLUMNS)
    .map(({ label, code }) => `${label} ${(low + ((high - low) * code) / FULL_SCALE).toFixed(unit ? 0 : 2)}${unit}`)
    .join(", ");
}

function formatPoint(x, value, { y, height }) {
  return `${x},${(y + height * (1 - Math.min(value / FULL_SCALE, 1))).toFixed(1)}`;
}

const containers = [...document.querySelectorAll(".timeline")];
const getTimeline = (container) => (container.timeline ??= new Timeline(container));
const observer = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && getTimeline(entry.target)),
  { rootMargin: "400px" },
);
containers.forEach((container) => observer.observe(container));

// Collapsed sections do not print, and the screen's width is not the sheet's.
addEventListener("beforeprint", () => {
  const collapsed = document.querySelectorAll("details:not([open])");
  collapsed.forEach((details) => (details.open = true));
  const drawCharts = () => containers.forEach((container) => getTimeline(container).drawChart());
  isPrinting = true;
  drawCharts();
  addEventListener("afterprint", () => {
    isPrinting = false;
    drawCharts();
    collapsed.forEach((details) => (details.open = false));
  }, { once: true });
});

document.addEventListener("click", ({ target }) => {
  const row = target.closest(".video td button")?.closest("tr");
  if (!row) return;
  const timeline = getTimeline(row.closest(".video > details").querySelector(".timeline"));
  const [onset, , offset] = timeline.track.episodes[row.sectionRowIndex];
  timeline.setRange(onset - 2, offset + 2);
  timeline.container.scrollIntoView({ block: "nearest" });
});
