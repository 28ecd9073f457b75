// The gallery's downloads: a person map for `--people`, and a label table for `mien train`.

import { findApexIndex, getPersonName } from "./annotations.js";

// What a spreadsheet would evaluate as a formula.
const FORMULA = /^\s*[=+\-@]/;

export const formatPersonMap = (annotations) =>
  formatCsv(
    ["source", "track", "person"],
    annotations.tracks.map(({ source, track, person }) => [
      source.name,
      track,
      getPersonName(person),
    ]),
  );

/** The box selects the face, because track ids depend on the settings of the analysis. */
export const formatLabelTable = (annotations) =>
  formatCsv(
    "path label subject start_s end_s apex track x y width height".split(" "),
    annotations.listConfirmedLabels().map(({ track, label }) => {
      const { name } = track.source;
      const index = findApexIndex(track, label);
      return [
        FORMULA.test(name) ? `./${name}` : name,
        label.className,
        getPersonName(track.person),
        label.start_s,
        label.end_s,
        track.times_s && `${track.times_s[index]}s`,
        // A pre-cropped face is the whole image, in which the detector may find nothing to select.
        ...(annotations.isCropped ? Array(5) : [track.track, ...(track.boxes[index] ?? [])]),
      ];
    }),
  );

// Without the byte-order mark, Excel garbles the names.
const formatCsv = (header, rows) =>
  `\ufeff${[header, ...rows].map((cells) => `${cells.map(formatCell).join()}\r\n`).join("")}`;

function formatCell(cell) {
  if (typeof cell !== "string") return cell;
  const text = FORMULA.test(cell) ? `'${cell}` : cell;
  // Spreadsheets in some locales split at semicolons or tabs.
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
