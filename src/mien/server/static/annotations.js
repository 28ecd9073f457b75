// The persons and labels that the gallery edits. An invalid edit throws, and changes nothing.
//
// A track is a `GalleryTrack` of the API with its `source`, a `person` object and `labels`.
// A label is { className, isConfirmed, face }, and in a video also { start_s, apex_s, end_s }.

import { formatTime } from "./dom.js";

// `NA_VALUES` of the CSV reader.
const MISSING_VALUE = /^(na|#?n\/a|nan|null)$/i;

export const getPersonName = (person) => person.name || person.defaultName;
export const describeTrack = (track) => `${track.source.name} #${track.track}`;
export const floorTime = (time_s) => Math.floor(1000 * time_s + 1e-6) / 1000;
const roundTime = (time_s) => Math.round(100 * time_s) / 100;

/** Names with equal keys are one name to Mien's readers, as in `canonicalize_labels`. */
export const computeNameKey = (name) => name.toUpperCase().toLowerCase().replaceAll("’", "'");

export function parseName(text) {
  const visibleText = text.normalize("NFC").replace(/(?!\s)[\p{Cc}\p{Cf}]/gu, "");
  const name = visibleText.replace(/\s+/g, " ").trim();
  if (MISSING_VALUE.test(name)) {
    throw new Error(`In a table, "${name}" means a missing value. Add an initial or a number.`);
  }
  return name;
}

export class Annotations {
  tracks = [];
  isCropped = false;

  #undoStack = [];
  #personCounts = new Map();

  addSource(source, entries) {
    const persons = new Map();
    for (const entry of entries) {
      const number = entry.person ?? entry.track;
      if (!persons.has(number)) persons.set(number, this.#createPerson(source, number));
      const labels = entry.times_s
        ? entry.episodes.map(({ onset_s, offset_s, apex }) => ({
            className: apex.expression,
            face: apex,
            start_s: roundTime(onset_s),
            apex_s: entry.times_s[apex.index],
            end_s: roundTime(offset_s),
          }))
        : [{ className: entry.portrait.expression, face: entry.portrait }];
      const person = persons.get(number);
      this.tracks.push({ ...entry, source, person, initialPerson: person, labels });
    }
  }

  /** Returns a map from each person to their tracks. */
  groupTracks() {
    return Map.groupBy(this.tracks, (track) => track.person);
  }

  listConfirmedLabels() {
    return this.tracks.flatMap((track) =>
      track.labels.filter((label) => label.isConfirmed).map((label) => ({ track, label })),
    );
  }

  get hasPersonEdits() {
    return this.tracks.some(({ person, initialPerson }) => person.name || person !== initialPerson);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** Returns `person`, or the person with that name into which it was merged. */
  renamePerson(person, text) {
    const name = parseName(text);
    const key = computeNameKey(name || person.defaultName);
    const target = [...this.groupTracks().keys()].find(
      (other) => other !== person && computeNameKey(getPersonName(other)) === key,
    );
    if (target) this.#moveTracks([target, person], target);
    else this.#applyChanges([[person, { name }]]);
    return target ?? person;
  }

  /** Returns the merged person, which keeps the first name that the user gave. */
  mergePersons(persons) {
    const target = persons.find(({ name }) => name) ?? persons[0];
    this.#moveTracks(persons, target);
    return target;
  }

  splitTrack(track) {
    const person = this.#createPerson(track.source, this.#personCounts.get(track.source));
    this.#applyChanges([[track, { person }]]);
    return person;
  }

  /** Any edit confirms a label, unless `properties` says otherwise. */
  updateLabels(labels, properties) {
    this.#applyChanges(labels.map((label) => [label, { isConfirmed: true, ...properties }]));
  }

  /** Adds a confirmed label for the longest part of the track that has none, or else all of it. */
  addLabel(track, className) {
    const ranges = track.labels.filter(hasValidTimes).sort((a, b) => a.start_s - b.start_s);
    const first_s = floorTime(track.times_s[0]);
    const last_s = floorTime(track.times_s.at(-1) + 0.001);
    const gaps = [];
    let start_s = first_s;
    for (const range of [...ranges, { start_s: last_s, end_s: last_s }]) {
      gaps.push({ start_s, end_s: range.start_s });
      start_s = Math.max(start_s, range.end_s);
    }
    const [gap = { start_s: first_s, end_s: last_s }] = gaps
      .filter((range) => findApexIndex(track, range) >= 0)
      .sort((a, b) => b.end_s - b.start_s - (a.end_s - a.start_s));
    const label = { className, isConfirmed: true, face: track.portrait, ...gap };
    label.apex_s = track.times_s[track.portrait.index];
    this.#applyChanges([[track, { labels: [...track.labels, label] }]]);
    return label;
  }

  undoEdit() {
    for (const [target, properties] of this.#undoStack.pop()) Object.assign(target, properties);
  }

  #createPerson(source, number) {
    this.#personCounts.set(source, Math.max(this.#personCounts.get(source) ?? 0, number + 1));
    return { name: "", defaultName: `${source.name} person ${number}` };
  }

  #moveTracks(persons, person) {
    const tracks = this.tracks.filter((track) => persons.includes(track.person));
    Map.groupBy(tracks, (track) => track.source).forEach(checkDisjointFrames);
    this.#applyChanges(tracks.map((track) => [track, { person }]));
  }

  /** `changes` has [target, properties] pairs, which are undone together. */
  #applyChanges(changes) {
    this.#undoStack.push(
      changes.map(([target, properties]) => [
        target,
        Object.fromEntries(Object.keys(properties).map((key) => [key, target[key]])),
      ]),
    );
    for (const [target, properties] of changes) Object.assign(target, properties);
  }
}

/** `--people` refuses a person with two faces in one frame. */
function checkDisjointFrames(tracks) {
  const tracksByFrame = new Map();
  for (const track of tracks) {
    track.frames.forEach((frame, index) => {
      const other = tracksByFrame.get(frame);
      tracksByFrame.set(frame, track);
      if (!other) return;
      const time = track.times_s ? ` at ${formatTime(track.times_s[index])}` : "";
      throw new Error(
        `${describeTrack(other)} and #${track.track} are in view together${time}, ` +
          "so they cannot be one person.",
      );
    });
  }
}

const hasValidTimes = ({ start_s, end_s }) => start_s >= 0 && end_s > start_s;

/**
 * Returns the index of the face that stands for a label: the one nearest to its apex or, if that
 * is outside its range, to the range's middle. Returns -1 if the range has no face.
 */
export function findApexIndex({ times_s }, { start_s, apex_s, end_s }) {
  if (!times_s) return 0;
  const isInRange = (time_s) => start_s <= time_s && time_s < end_s;
  const target_s = isInRange(apex_s) ? apex_s : (start_s + end_s) / 2;
  let [low, high] = [0, times_s.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times_s[middle] < target_s) low = middle + 1;
    else high = middle;
  }
  const getDistance = (index) => Math.abs(times_s[index] - target_s);
  const candidates = [low - 1, low].filter((index) => isInRange(times_s[index]));
  return candidates.sort((a, b) => getDistance(a) - getDistance(b))[0] ?? -1;
}

/** Returns why a confirmed label cannot be trained on, or an empty string. */
export function findLabelError(track, label) {
  if (!track.times_s || !label.isConfirmed) return "";
  if (!hasValidTimes(label)) return "The start must be 0 s or later, and before the end.";
  if (findApexIndex(track, label) < 0) return "The face is not in view in this range.";
  const conflict = track.labels.find(
    (other) =>
      other !== label &&
      other.isConfirmed &&
      Math.max(other.start_s, label.start_s) < Math.min(other.end_s, label.end_s),
  );
  return conflict ? `It overlaps ${conflict.className} from ${conflict.start_s} s.` : "";
}
