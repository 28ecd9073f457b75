// Gallery controller: loads a batch's tracks, applies the user's edits and downloads them.

import { formatLabelTable, formatPersonMap } from "./annotation_tables.js";
import {
  Annotations,
  computeNameKey,
  describeTrack,
  findLabelError,
  getPersonName,
  parseName,
} from "./annotations.js";
import { fetchGallery } from "./client.js";
import { formatCount, getById, setText } from "./dom.js";
import { createPersonCard } from "./person_cards.js";
import { openReview } from "./review.js";

const PERSONS_PER_PAGE = 60;

export class Gallery {
  selectedPersons = new Set();

  #timeline;
  #batch;
  #annotations;
  #isLoading;
  #visibleCount;
  #cards = new Map();
  // For each displayed track, the functions that copy its labels into their controls.
  #views = new Map();
  // The text of each table when it was last downloaded, by table name.
  #downloadedTexts = new Map();

  constructor(outputs, timeline) {
    Object.assign(this, { classes: [...outputs.classes], colors: outputs.colors });
    this.#timeline = timeline;
    const handlers = {
      "open-gallery": () => this.#openGallery(),
      merge: () => this.mergeSelectedPersons(),
      undo: () => this.#undoEdit(),
      "confirm-labels": () => this.#confirmShownLabels(),
      "show-more": () => this.#showNextPage(),
      "download-person-map": () => this.#downloadPersonMap(),
      "download-label-table": () => this.#downloadLabelTable(),
    };
    for (const [id, handler] of Object.entries(handlers)) getById(id).onclick = handler;
    getById("class-form").onsubmit = (event) => (event.preventDefault(), this.#addClass());
    this.clearBatch();
  }

  /** `batch` is { id, sources, settings, stem, selectSource, signal }. It is loaded on request. */
  setBatch(batch) {
    this.#batch = batch;
    this.#annotations.isCropped = Boolean(batch.settings.cropped);
    getById("open-gallery").hidden = false;
  }

  clearBatch() {
    getById("review").close();
    getById("open-gallery").hidden = getById("gallery").hidden = true;
    for (const id of ["gallery-warnings", "gallery-error", "gallery-status"]) setText(id, "");
    this.#annotations = new Annotations();
    this.#isLoading = false;
    this.#visibleCount = PERSONS_PER_PAGE;
    this.#downloadedTexts.clear();
    this.selectedPersons.clear();
    this.#drawCards();
  }

  /** Returns the names of the tables with edits that no download has. */
  listUnsavedTables() {
    // Leaving a field commits the text that is being typed.
    if (document.activeElement.matches("#persons input")) document.activeElement.blur();
    const annotations = this.#annotations;
    return [
      ["person map", formatPersonMap, annotations.hasPersonEdits],
      ["label table", formatLabelTable, annotations.listConfirmedLabels().length],
    ]
      .filter(([name, formatTable, hasEdits]) =>
        this.#downloadedTexts.has(name)
          ? this.#downloadedTexts.get(name) !== formatTable(annotations)
          : hasEdits,
      )
      .map(([name]) => name);
  }

  /** Calls `updateView` now, and after each edit of the track's labels. */
  bindView(track, updateView) {
    this.#views.set(track, [...(this.#views.get(track) ?? []), updateView]);
    updateView();
  }

  setSelected(person, isSelected) {
    this.selectedPersons[isSelected ? "add" : "delete"](person);
  }

  renamePerson(person, text) {
    this.#runAction(() => {
      const target = this.#annotations.renamePerson(person, text);
      if (target === person) return "";
      this.#drawCards(target);
      return `Merged into ${getPersonName(target)}.`;
    });
  }

  mergeSelectedPersons() {
    this.#runAction(() => {
      const persons = [...this.selectedPersons];
      if (persons.length < 2) throw new Error("Select two or more persons by their checkboxes.");
      const target = this.#annotations.mergePersons(persons);
      this.selectedPersons.clear();
      this.#drawCards(target);
      const names = persons.filter((person) => person !== target).map(getPersonName);
      const subject = names.length > 2 ? formatCount(names.length, "person") : names.join(" and ");
      return `Merged ${subject} into ${getPersonName(target)}.`;
    });
  }

  splitTrack(track) {
    this.#runAction(() => {
      this.#drawCards(this.#annotations.splitTrack(track));
      return `${describeTrack(track)} is now a person of its own.`;
    });
  }

  updateLabel(track, label, properties) {
    this.#runAction(() => {
      this.#annotations.updateLabels([label], properties);
      this.#views.get(track).forEach((updateView) => updateView());
    });
  }

  addLabel(track) {
    this.#runAction(() => {
      const neutralClass = this.classes.find((name) => computeNameKey(name) === "neutral");
      const label = this.#annotations.addLabel(track, neutralClass ?? this.classes[0]);
      this.#drawCards();
      this.#focusLabel(track, label);
    });
  }

  reviewLabel(track, label) {
    const updateLabel = (properties) => this.updateLabel(track, label, properties);
    openReview(track, label, this.#timeline, this.#batch.selectSource, updateLabel);
  }

  /** Loads the sources that the gallery lacks, so that a second call retries those that failed. */
  async #openGallery() {
    getById("gallery").hidden = false;
    getById("gallery-heading").focus();
    getById("gallery").scrollIntoView();
    if (this.#isLoading) return;
    const { id, sources, signal } = this.#batch;
    const loadedSources = (this.#batch.loadedSources ??= new Set());
    const warnings = [];
    this.#isLoading = true;
    this.#updateControls();
    setText("gallery-warnings", "");
    for (const [index, source] of sources.entries()) {
      if (loadedSources.has(source)) continue;
      setText("gallery-progress", `Loading faces: file ${index + 1} of ${sources.length}.`);
      try {
        const tracks = await fetchGallery(id, source, signal);
        signal.throwIfAborted();
        this.#annotations.addSource(source, tracks);
        loadedSources.add(source);
        this.#appendCards();
      } catch (error) {
        if (signal.aborted) return;
        warnings.push(`${source.name} is not in the gallery or its downloads: ${error.message}`);
        const hint = 'To try again, choose "Edit persons and labels".';
        setText("gallery-warnings", [hint, ...warnings].join("\n"));
      }
    }
    this.#isLoading = false;
    this.#updateControls();
  }

  /** Shows the message that `action` returns or throws. */
  #runAction(action) {
    try {
      setText("gallery-status", action() ?? "");
      setText("gallery-error", "");
    } catch (error) {
      setText("gallery-status", "");
      setText("gallery-error", error.message);
    }
    this.#updateControls();
  }

  #undoEdit() {
    this.#runAction(() => {
      if (!this.#annotations.canUndo) return "There is nothing to undo.";
      this.#annotations.undoEdit();
      this.#drawCards();
      return "Undone.";
    });
  }

  #confirmShownLabels() {
    this.#runAction(() => {
      const labels = [...this.#views.keys()].flatMap((track) => track.labels);
      const unconfirmedLabels = labels.filter((label) => !label.isConfirmed);
      if (unconfirmedLabels.length) this.#annotations.updateLabels(unconfirmedLabels, {});
      this.#drawCards();
      return `Confirmed ${formatCount(unconfirmedLabels.length, "label")}.`;
    });
  }

  #addClass() {
    this.#runAction(() => {
      const name = parseName(getById("class-name").value);
      if (!name) throw new Error("Type the name of the class.");
      if (this.classes.some((other) => computeNameKey(other) === computeNameKey(name))) {
        throw new Error(`There is already a class ${name}.`);
      }
      this.classes.push(name);
      getById("class-name").value = "";
      this.#drawCards();
      return `Added the class ${name} to each label's list.`;
    });
  }

  #downloadPersonMap() {
    this.#runAction(() => {
      const fileName = this.#downloadTable("person map", "people", formatPersonMap);
      return `Give ${fileName} to --people, with the table from this page.`;
    });
  }

  #downloadLabelTable() {
    this.#runAction(() => {
      const entries = this.#annotations.listConfirmedLabels();
      if (!entries.length) throw new Error("Correct or confirm at least one label first.");
      for (const { track, label } of entries) {
        const error = findLabelError(track, label);
        if (!error) continue;
        this.#drawCards(track.person);
        this.#focusLabel(track, label);
        throw new Error(`Not downloaded. ${describeTrack(track)}, ${label.className}: ${error}`);
      }
      const fileName = this.#downloadTable("label table", "labels", formatLabelTable);
      const [root] = entries[0].track.source.name.split("/");
      const count = formatCount(entries.length, "label");
      const command = this.#annotations.isCropped ? "mien train --cropped" : "mien train";
      return `${fileName} has ${count}. Put it beside ${root}, and give it to ${command}.`;
    });
  }

  /** The file is made in the browser, so edits can be saved after the server has stopped. */
  #downloadTable(name, suffix, formatTable) {
    const text = formatTable(this.#annotations);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = `${this.#batch.stem}.${suffix}.csv`;
    link.click();
    URL.revokeObjectURL(link.href);
    this.#downloadedTexts.set(name, text);
    return link.download;
  }

  #showNextPage() {
    const firstNewIndex = this.#cards.size;
    this.#visibleCount = firstNewIndex + PERSONS_PER_PAGE;
    this.#appendCards();
    getById("persons").children[firstNewIndex].querySelector("input").focus();
  }

  /** Replaces all cards, and moves the focus to the card of `focusedPerson`. */
  #drawCards(focusedPerson = null) {
    const persons = [...this.#annotations.groupTracks().keys()];
    this.selectedPersons = new Set([...this.selectedPersons].filter((p) => persons.includes(p)));
    this.#visibleCount = Math.max(this.#visibleCount, persons.indexOf(focusedPerson) + 1);
    this.#cards.clear();
    this.#views.clear();
    getById("persons").replaceChildren();
    this.#appendCards();
    this.#cards.get(focusedPerson)?.querySelector("input").focus();
  }

  /** Leaves the existing cards alone, since the user may be typing in one. */
  #appendCards() {
    const groups = this.#annotations.groupTracks();
    for (const [person, tracks] of groups) {
      if (this.#cards.size >= this.#visibleCount) break;
      if (this.#cards.has(person)) continue;
      this.#cards.set(person, createPersonCard(person, tracks, this));
      getById("persons").append(this.#cards.get(person));
    }
    const hiddenCount = groups.size - this.#cards.size;
    setText("show-more", hiddenCount ? `Show more (${formatCount(hiddenCount, "person")} left)` : "");
  }

  #focusLabel(track, label) {
    const index = this.#annotations.groupTracks().get(track.person).indexOf(track);
    const element = this.#cards.get(track.person).querySelectorAll(".track")[index];
    element.querySelectorAll("select")[track.labels.indexOf(label)].focus();
  }

  #updateControls() {
    const annotations = this.#annotations;
    const persons = [...annotations.groupTracks().keys()];
    const names = persons.filter(({ name }) => name).map(({ name }) => new Option(name, name));
    getById("person-names").replaceChildren(...names);
    // A table of some files only would pass for a complete one.
    for (const id of ["download-person-map", "download-label-table"]) {
      getById(id).disabled = this.#isLoading || !persons.length;
    }
    if (this.#isLoading) return;
    const counts = [
      formatCount(persons.length, "person"),
      formatCount(annotations.tracks.length, "track"),
      formatCount(annotations.listConfirmedLabels().length, "confirmed label"),
    ];
    setText("gallery-progress", `${counts.join(", ")}.`);
  }
}
