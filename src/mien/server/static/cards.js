// The card that lists one face's outputs.

import { createElement, formatPercent } from "./dom.js";
import { formatColumnTitle } from "./outputs.js";

const MAX_STRONGEST_COUNT = 5;

export const formatLabel = (face) =>
  `#${face.track} ${face.expression} ${formatPercent(face.confidence)}`;

/** Without `showAllUnits`, only the strongest action units are listed. */
export function createCard(face, outputs, showAllUnits) {
  const details = face.person == null ? [] : [`person ${face.person}`];
  const sections = [];
  for (const output of outputs.entries) {
    const { name, kind, columns, value_range } = output;
    const values = outputs.getValues(face, name);
    if (!values) continue;
    const title = name.replace(/_deg$/, "").replaceAll("_", " ");
    if (kind === "scalar") details.push(`${title}\u00a0${values[0].toFixed(2)}`);
    if (kind === "angle") details.push(`${title}\u00a0${Math.round(values[0])}°`);
    if (kind !== "multilabel") continue;
    const [low, high] = value_range;
    const isComplete = showAllUnits || name !== "action_units";
    const indices = [...columns.keys()];
    if (!isComplete) indices.sort((a, b) => values[b] - values[a]).splice(MAX_STRONGEST_COUNT);
    const bars = indices.flatMap((index) =>
      createBar(
        formatColumnTitle(output, columns[index]),
        (values[index] - low) / (high - low),
        values[index].toFixed(2),
        "var(--accent)",
      ),
    );
    sections.push(
      createElement("h4", {}, `${isComplete ? "All" : "Strongest"} ${title}`),
      createElement("div", { className: "scores" }, ...bars),
    );
  }
  if (face.quality !== "ok") details.push(`low quality: ${face.quality.replaceAll("_", " ")}`);
  const classBars = outputs.classes.flatMap((name, index) =>
    createBar(
      name,
      face.scores[index],
      formatPercent(face.scores[index]),
      outputs.colors.get(name),
    ),
  );
  return createElement(
    "section",
    { className: "face" },
    createElement("h3", {}, formatLabel(face)),
    createElement("p", { className: "muted" }, details.join(" · ")),
    createElement("div", { className: "scores" }, ...classBars),
    ...sections,
  );
}

const createBar = (label, fraction, valueText, color) => [
  createElement("span", {}, label),
  createElement("div", {
    className: "bar",
    style: { "--color": color, "--fraction": `${100 * fraction}%` },
  }),
  createElement("span", {}, valueText),
];
