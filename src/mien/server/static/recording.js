// Result rows grouped into frames, with lookup by time.

export class Recording {
  frames = [];

  #outputs;

  constructor(outputs) {
    this.#outputs = outputs;
  }

  addRow(row) {
    if (row.status === "unreadable") return;
    if (this.frames.at(-1)?.frame !== row.frame) {
      this.frames.push({ frame: row.frame, time_s: row.time_s, faces: [] });
    }
    if (row.status !== "ok") return;
    const { track, person, x, y, width, height, expression, confidence, quality } = row;
    // One typed array for all outputs, since an hour of rows would not fit in memory as objects.
    const values = this.#outputs.packRow(row);
    const face = { track, person, x, y, width, height, expression, confidence, quality };
    const scores = this.#outputs.classes.map((name) => row[`p_${name}`]);
    this.frames.at(-1).faces.push({ ...face, scores, values });
  }

  /** Returns the number of distinct values of a face property, such as "track". */
  countDistinct(property) {
    const values = new Set();
    for (const { faces } of this.frames) faces.forEach((face) => values.add(face[property]));
    values.delete(null);
    values.delete(undefined);
    return values.size;
  }

  get hasTimestamps() {
    return this.frames[0]?.time_s != null;
  }

  /** Assumes that the last frame has the duration of the previous one. */
  get end_s() {
    const last_s = this.frames.at(-1).time_s;
    return last_s + (this.frames.length > 1 ? last_s - this.frames.at(-2).time_s : 0.04);
  }

  /** Returns the index of the frame that a player displays at `time_s`. */
  findFrameIndex(time_s) {
    let low = 0;
    let high = this.frames.length - 1;
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      // 1 ms tolerance: browsers and containers round timestamps differently.
      if (this.frames[middle].time_s <= time_s + 0.001) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  dropFramesBefore(time_s) {
    this.frames.splice(0, this.findFrameIndex(time_s));
  }
}
