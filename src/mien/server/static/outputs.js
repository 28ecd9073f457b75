// The model's outputs as /api/info describes them, and their compact storage for each face.

export const formatColumnTitle = ({ titles }, column) =>
  column in titles ? `${column.toUpperCase()} ${titles[column]}` : column;

export class Outputs {
  #offsets = new Map();

  constructor(info) {
    this.classes = info.classes;
    this.colors = new Map(Object.entries(info.colours));
    // Points come last, so that a row without them needs no space for them.
    this.entries = info.outputs
      // The page has no baseline setting, so that column never appears.
      .filter(({ kind, name }) => kind !== "classes" && name !== "baseline_s")
      .sort((first, second) => (first.kind === "points") - (second.kind === "points"));
    this.columns = [];
    for (const { name, columns } of this.entries) {
      this.#offsets.set(name, [this.columns.length, this.columns.length + columns.length]);
      this.columns.push(...columns);
    }
  }

  packRow(row) {
    const values = this.columns.map((column) => row[column] ?? NaN);
    return Float32Array.from(values.slice(0, values.findLastIndex(Number.isFinite) + 1));
  }

  /** Returns { title, getFraction(face) } for each column that is a magnitude within a range. */
  listMeasures() {
    return this.entries
      .filter(({ kind }) => kind === "scalar" || kind === "multilabel")
      .flatMap((output) =>
        output.columns.map((column) => {
          const [index, [low, high]] = [this.columns.indexOf(column), output.value_range];
          const getFraction = (face) => (face.values[index] - low) / (high - low);
          return { title: formatColumnTitle(output, column), getFraction };
        }),
      );
  }

  /** Returns a face's values of the output `name`, or null if it has none. */
  getValues(face, name) {
    if (!this.#offsets.has(name)) return null;
    const values = face.values.subarray(...this.#offsets.get(name));
    return Number.isFinite(values[0]) ? values : null;
  }
}
