// A stacked chart of each track's scores over time. Non-overlapping tracks share a lane.

import { createElement, formatTime, getById } from "./dom.js";

const LANE_PX = 64;
const LABEL_PX = 18;
const MAX_LANE_COUNT = 8;

export class Timeline {
  constructor(outputs) {
    this.colors = outputs.classes.map((name) => outputs.colors.get(name));
    this.measures = outputs.listMeasures();
    const createLegendEntry = (color, name) =>
      createElement(
        "span",
        {},
        createElement("span", { className: "swatch", style: { "--color": color } }),
        name,
      );
    this.note = createElement("span", {});
    getById("legend").replaceChildren(
      ...this.colors.map((color, index) => createLegendEntry(color, outputs.classes[index])),
      this.note,
    );
    getById("measure").append(
      ...this.measures.map(({ title }) => createElement("option", {}, title)),
    );
    getById("measure").onchange = () => this.#drawChart();
    getById("measure-selector").hidden = this.measures.length < 2;
    getById("seek").oninput = (event) => this.onSeek(event.target.valueAsNumber);
    getById("seek").onkeydown = (event) => this.#handleKey(event);
    new ResizeObserver(() => this.recording && this.#drawChart()).observe(getById("view"));
  }

  /** Without `onSeek`, seeking is disabled. */
  showRecording(recording, start_s, end_s, onSeek) {
    Object.assign(this, { recording, start_s, end_s, onSeek });
    Object.assign(getById("seek"), { max: end_s, hidden: !onSeek });
    getById("times").firstChild.textContent = formatTime(start_s);
    getById("times").lastChild.textContent = formatTime(end_s);
    getById("timeline").hidden = false;
    this.#drawChart();
  }

  clearRecording() {
    this.recording = null;
    getById("timeline").hidden = true;
  }

  setPlayhead(time_s) {
    getById("playhead").style.left = `${100 * Math.min(this.#timeToFraction(time_s), 1)}%`;
    getById("seek").value = time_s;
    getById("now").textContent = getById("seek").ariaValueText = formatTime(time_s);
  }

  seekToFrame(time_s) {
    // Slightly into the frame, since a player may round the time down to the previous one.
    getById("seek").value = time_s + 0.002;
    this.onSeek(getById("seek").valueAsNumber);
  }

  /** The arrow keys step by one frame. The other keys keep the slider's behavior. */
  #handleKey(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    const frame =
      this.recording.frames[this.recording.findFrameIndex(event.target.valueAsNumber) + step];
    if (frame) this.seekToFrame(frame.time_s);
  }

  #timeToFraction(time_s) {
    return (time_s - this.start_s) / (this.end_s - this.start_s);
  }

  #drawChart() {
    const canvas = getById("lanes");
    const tracks = assignLanes(this.recording.frames);
    const requiredLaneCount = [...tracks.values()].reduce(
      (maximum, track) => Math.max(maximum, track.lane + 1),
      1,
    );
    const laneCount = Math.min(requiredLaneCount, MAX_LANE_COUNT);
    const laneStride_px = LABEL_PX + (laneCount > 2 ? LANE_PX / 2 : LANE_PX);
    this.note.textContent =
      (this.measures.length === 1 ? `Line: ${this.measures[0].title}. ` : "") +
      "Pale: low quality." +
      (requiredLaneCount > laneCount ? ` Only ${laneCount} faces at a time are drawn.` : "");
    const width = Math.max(canvas.clientWidth, 1);
    canvas.style.height = `${laneCount * laneStride_px}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = laneCount * laneStride_px * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(canvas.width / width, devicePixelRatio);
    context.font = "12px system-ui, sans-serif";
    this.#aggregateColumns(tracks, laneCount, width).forEach((columns, lane) =>
      this.#drawLane(context, columns, lane * laneStride_px + LABEL_PX, laneStride_px - LABEL_PX),
    );
  }

  /** Returns the sums over the faces in each pixel column of each lane. */
  #aggregateColumns(tracks, laneCount, width) {
    const { frames } = this.recording;
    const measure = this.measures[getById("measure").selectedIndex];
    const sums = Array.from({ length: laneCount }, () => new Array(width).fill(null));
    frames.forEach((frame, index) => {
      const startX = Math.floor(width * this.#timeToFraction(frame.time_s));
      const endX = Math.floor(
        width * this.#timeToFraction(frames[index + 1]?.time_s ?? this.recording.end_s),
      );
      for (const face of frame.faces) {
        const columns = sums[tracks.get(face.track).lane];
        for (
          let x = Math.max(startX, 0);
          columns && x < Math.min(Math.max(endX, startX + 1), width);
          x++
        ) {
          columns[x] ??= {
            count: 0,
            lowQualityCount: 0,
            measure: 0,
            scores: this.colors.map(() => 0),
          };
          const sum = columns[x];
          sum.track = face.track;
          sum.count += 1;
          sum.lowQualityCount += face.quality !== "ok";
          sum.measure += measure?.getFraction(face) ?? NaN;
          face.scores.forEach((score, index) => (sum.scores[index] += score));
        }
      }
    });
    return sums;
  }

  #drawLane(context, columns, top, height) {
    context.fillStyle = "#f5f6f8";
    context.fillRect(0, top, columns.length, height);
    const line = new Path2D();
    let lastLabel = { track: null, endX: 0 };
    columns.forEach((sum, x) => {
      if (!sum) return;
      let y = top;
      context.globalAlpha = sum.lowQualityCount > sum.count / 2 ? 0.45 : 1;
      sum.scores.forEach((score, index) => {
        context.fillStyle = this.colors[index];
        context.fillRect(x, y, 1, (height * score) / sum.count);
        y += (height * score) / sum.count;
      });
      context.globalAlpha = 1;
      const isContinuous = columns[x - 1]?.track === sum.track;
      line[isContinuous ? "lineTo" : "moveTo"](x, top + height * (1 - sum.measure / sum.count));
      if (sum.track !== lastLabel.track && x >= lastLabel.endX) {
        context.fillStyle = "#59626b";
        context.fillText(`#${sum.track}`, x + 3, top - 4);
        lastLabel = { track: sum.track, endX: x + 36 };
      }
    });
    context.lineWidth = 1.5;
    context.stroke(line);
  }
}

function assignLanes(frames) {
  const tracks = new Map();
  frames.forEach((frame, index) => {
    for (const { track } of frame.faces) {
      if (!tracks.has(track)) tracks.set(track, { first: index });
      tracks.get(track).last = index;
    }
  });
  const laneEndIndices = [];
  for (const track of tracks.values()) {
    const freeLane = laneEndIndices.findIndex((last) => last < track.first);
    track.lane = freeLane < 0 ? laneEndIndices.length : freeLane;
    laneEndIndices[track.lane] = track.last;
  }
  return tracks;
}
