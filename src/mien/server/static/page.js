// Page controller. Runs one task at a time: an analysis of files, or a camera stream.

import { Batch } from "./batch.js";
import { openCamera, streamCamera } from "./camera.js";
import { createBatch, deleteJob, fetchApi, fetchPreview, readRows, waitForJob } from "./client.js";
import { createElement, formatCount, getById, setText } from "./dom.js";
import { listDroppedFiles, listSelectedFiles } from "./files.js";
import { Gallery } from "./gallery.js";
import { Outputs } from "./outputs.js";
import { showVideo, showImage } from "./player.js";
import { Recording } from "./recording.js";
import { Stage } from "./stage.js";
import { Timeline } from "./timeline.js";

// An analysis that has run for longer than this is not discarded without confirmation.
const MAX_DISCARDABLE_DURATION_MS = 30_000;
const MAX_LISTED_SKIPPED_FILES = 5;

const info = await (await fetchApi("info")).json();
const outputs = new Outputs(info);
const stage = new Stage(outputs);
const timeline = new Timeline(outputs);
const gallery = new Gallery(outputs, timeline);
let taskController = new AbortController();
// Describes a result that is costly or impossible to reproduce, until it is downloaded.
let unsavedResultName = null;
// The uploads and settings of the displayed analysis; null for the camera.
let analysis = null;

function setStatus(text, fraction = null) {
  getById("status").textContent = text;
  Object.assign(getById("progress"), { hidden: fraction === null, value: fraction ?? 0 });
}

function setStopButton(label, onclick) {
  Object.assign(getById("stop"), { hidden: !label, textContent: label, onclick });
}

function showDownloadLinks(id, stem) {
  for (const link of document.querySelectorAll("[data-format]")) {
    link.href = `api/jobs/${id}/table?format=${link.dataset.format}`;
    link.download = `${stem}.${link.dataset.format}`;
  }
  const record = { href: `api/jobs/${id}/run`, download: `${stem}.csv.run.json` };
  Object.assign(getById("record"), record);
  getById("downloads").hidden = false;
}

/** Returns the query parameters. Each control's id is the name of its parameter. */
function readSettings() {
  const entries = Array.from(getById("settings").elements, (control) => [
    control.id,
    control.type === "checkbox" ? control.checked : control.value,
  ]);
  return Object.fromEntries(entries.filter(([, value]) => value));
}

function restoreSettings(settings) {
  for (const control of getById("settings").elements) {
    if (control.type === "checkbox") control.checked = control.id in settings;
    else control.value = settings[control.id] ?? "";
  }
}

function clearView() {
  stage.clearMedia();
  timeline.clearRecording();
  setText("note", "");
}

const listUnsavedResults = () => [unsavedResultName ?? [], gallery.listUnsavedTables()].flat();

function confirmDiscard() {
  const names = listUnsavedResults();
  const list = new Intl.ListFormat("en").format(names.map((name) => `the ${name}`));
  return !names.length || confirm(`You have not downloaded ${list}. Delete and continue?`);
}

/** Aborts the previous task. The server job exists until the task's signal is aborted. */
async function startTask(name, runTask) {
  unsavedResultName = null;
  taskController.abort();
  const { signal } = (taskController = new AbortController());
  gallery.clearBatch();
  clearView();
  setText("problem", "");
  setText("name", name);
  getById("downloads").hidden = getById("sources").hidden = true;
  getById("settings").disabled = false;
  setStopButton("Cancel", () => {
    taskController.abort();
    unsavedResultName = null;
    getById("settings").disabled = false;
    setStopButton();
    setStatus("Cancelled.");
  });
  try {
    await runTask(signal);
  } catch (error) {
    if (signal.aborted) return;
    setStatus("");
    setText("problem", error.message);
  }
  if (signal.aborted) return;
  setStopButton();
  getById("settings").disabled = false;
}

function startAnalysis(uploads) {
  analysis = { uploads, settings: readSettings() };
  const roots = new Set(uploads.map(({ name }) => name.split("/")[0]));
  const [root] = roots;
  const title = roots.size === 1 ? root : formatCount(uploads.length, "file");
  const stem =
    roots.size > 1 ? "mien" : uploads[0].isInDirectory ? root : root.replace(/\.[^.]*$/, "");
  startTask(title, (signal) => analyzeFiles(analysis, stem, signal));
}

async function analyzeFiles({ uploads, settings }, stem, signal) {
  setStatus("Sending", 0);
  const batch = new Batch(await createBatch(settings, signal), info.max_upload_bytes);
  signal.addEventListener("abort", () => deleteJob(batch.id));
  const start_ms = performance.now();
  let isStopRequested = false;
  let doneCount = 0;
  const reportProgress = (text, fraction) => {
    if (performance.now() - start_ms > MAX_DISCARDABLE_DURATION_MS) unsavedResultName = "table";
    const prefix = uploads.length > 1 ? `File ${doneCount + 1} of ${uploads.length}. ` : "";
    setStatus(prefix + text, (doneCount + fraction) / uploads.length);
  };
  const requestStop = () => {
    isStopRequested = true;
    setStopButton();
  };
  for (const upload of uploads) {
    if (isStopRequested) break;
    // Cancelling would delete the files that are done.
    if (doneCount === 1) setStopButton("Stop after this file", requestStop);
    try {
      await batch.addFile(upload, reportProgress, signal);
    } catch (error) {
      if (signal.aborted || !batch.sources.length) throw error;
      // The connection may come back, so the finished files keep their download links.
      batch.warnings.push(error.message);
      break;
    }
    doneCount += 1;
    setText("problem", batch.warnings.join("\n"));
  }
  setStopButton();
  const { sources, skippedNames } = batch;
  if (skippedNames.length) {
    const names = skippedNames.slice(0, MAX_LISTED_SKIPPED_FILES).join(", ");
    const ellipsis = skippedNames.length > MAX_LISTED_SKIPPED_FILES ? ", …" : "";
    const count = formatCount(skippedNames.length, "file");
    batch.warnings.push(`Skipped ${count} with no image or video: ${names}${ellipsis}`);
  }
  if (doneCount < uploads.length) batch.warnings.push(`Stopped before ${uploads[doneCount].name}.`);
  setText("problem", batch.warnings.join("\n"));
  setStatus("");
  if (!sources.length) return;
  showDownloadLinks(batch.id, stem);
  const frameCount = sources.reduce((sum, { frames }) => sum + frames, 0);
  const counts = [formatCount(sources.length, "file"), formatCount(frameCount, "frame")];
  if (uploads.length > 1) setStatus(`One table of ${counts.join(", ")}.`);
  const selectSource = createSourceSelector(batch, uploads.length > 1, signal);
  selectSource(sources[0]);
  gallery.setBatch({ id: batch.id, sources, settings, stem, selectSource, signal });
}

/** Returns a function that displays one of `sources`, and resolves once it is displayed. */
function createSourceSelector({ id, sources }, isVisible, signal) {
  const [select, statusId] = [getById("source"), isVisible ? "source-status" : "status"];
  let view = null;
  const selectSource = (source) => {
    if (view?.source === source) return view.promise;
    view?.controller.abort();
    const controller = new AbortController();
    const promise = showSource(id, source, statusId, AbortSignal.any([signal, controller.signal]));
    view = { source, controller, promise };
    select.selectedIndex = sources.indexOf(source);
    return promise;
  };
  select.replaceChildren();
  for (const { name } of sources) select.append(createElement("option", {}, name));
  select.onchange = () => selectSource(sources[select.selectedIndex]);
  getById("sources").hidden = !isVisible;
  return selectSource;
}

/** Displays one analyzed file. A failure affects neither the table nor its download links. */
async function showSource(id, { file, name, size }, statusId, signal) {
  clearView();
  getById(statusId).textContent = "Loading";
  const recording = new Recording(outputs);
  const playVideo = (blob) => showVideo(blob, size, recording, stage, timeline, signal);
  try {
    await readRows(id, name, (row) => recording.addRow(row), signal);
    let isShown = true;
    if (recording.hasTimestamps) isShown = await playVideo(file);
    else await showImage(file, recording, stage, signal);
    getById(statusId).textContent = describeRecording(recording);
    if (!recording.hasTimestamps && recording.frames.length > 1) {
      setText("note", "Only the first page is shown. The table has them all.");
    }
    if (isShown) return;
    setText("note", "This browser cannot play the format. Converting a copy…");
    const isCopyShown = await playVideo(await fetchPreview(file, true, signal));
    setText(
      "note",
      isCopyShown
        ? "This browser cannot play the format, so this is a converted copy without sound."
        : "This browser cannot play the format or H.264, so the boxes are shown alone.",
    );
  } catch (error) {
    if (signal.aborted) return;
    getById(statusId).textContent = "";
    setText("note", `${name} cannot be shown: ${error.message}`);
  }
}

function describeRecording(recording) {
  const { frames } = recording;
  const frameText = formatCount(frames.length, "frame");
  if (!recording.hasTimestamps) {
    const faceCount = frames.reduce((sum, { faces }) => sum + faces.length, 0);
    return `${formatCount(faceCount, "face")} in ${frameText}.`;
  }
  const personCount = recording.countDistinct("person");
  const trackText = formatCount(recording.countDistinct("track"), "face track");
  const text = personCount ? `${formatCount(personCount, "person")}, ${trackText},` : trackText;
  return `${text} in ${frameText}.`;
}

async function runCamera(signal) {
  const cameraController = new AbortController();
  const cameraSignal = AbortSignal.any([signal, cameraController.signal]);
  let id = null;
  let frameCount = 0;
  const handleResponse = (response) => {
    id ??= response.job;
    frameCount += Boolean(response.rows?.length);
    if (frameCount) unsavedResultName = "camera recording";
    setStatus(`Live: ${formatCount(frameCount, "frame")}`);
  };
  analysis = null;
  signal.addEventListener("abort", () => id && deleteJob(id));
  setStatus("Waiting for the camera");
  // One table has one set of settings.
  getById("settings").disabled = true;
  try {
    const video = await openCamera(cameraSignal);
    setStopButton("Stop the camera", () => cameraController.abort());
    const [settings, recording] = [readSettings(), new Recording(outputs)];
    await streamCamera(video, settings, recording, stage, timeline, handleResponse, cameraSignal);
  } catch (error) {
    // Keep the table of the frames recorded before the camera failed.
    if (!frameCount) throw error;
    setText("problem", error.message);
  } finally {
    cameraController.abort();
  }
  signal.throwIfAborted();
  if (!id) return setStatus("Stopped.");
  const job = await waitForJob(id, () => {}, signal);
  if (job.state === "failed") throw new Error(job.error);
  setStatus(`Stopped after ${formatCount(job.frames, "frame")}.`);
  showDownloadLinks(id, "camera");
}

function handleUploads(uploads) {
  if (!uploads.length) setText("problem", "There is no file to analyze.");
  else if (confirmDiscard()) startAnalysis(uploads);
}

function handleSettingsChange() {
  if (analysis && confirmDiscard()) startAnalysis(analysis.uploads);
  else if (analysis) restoreSettings(analysis.settings);
  else if (stage.frame) setText("note", "The changed settings apply to the next recording.");
}

getById("model").textContent = `${info.version}, model ${info.model}`;
for (const { name } of outputs.entries.filter(({ optional }) => optional)) {
  const checkbox = createElement("input", { id: name, type: "checkbox" });
  const title = ` ${name[0].toUpperCase()}${name.slice(1)}`;
  getById("optional-outputs").append(createElement("label", {}, checkbox, title));
}
getById("settings").onchange = handleSettingsChange;
getById("choose").onclick = () => getById("file").click();
getById("choose-directory").onclick = () => getById("directory").click();
getById("camera").onclick = () => confirmDiscard() && startTask("Camera", runCamera);
getById("file").onchange = getById("directory").onchange = ({ target }) => {
  handleUploads(listSelectedFiles(target.files));
  // Reset, so that selecting the same file fires the event again.
  target.value = "";
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    // Text that is dragged into a name field is not an upload.
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") listDroppedFiles(event.dataTransfer).then(handleUploads);
  });
}
for (const link of document.querySelectorAll("[data-format]")) {
  link.onclick = () => void (unsavedResultName = null);
}
addEventListener("beforeunload", (event) => listUnsavedResults().length && event.preventDefault());
addEventListener("pagehide", (event) => event.persisted || taskController.abort());
for (const id of ["choose", "choose-directory", "camera"]) getById(id).disabled = false;
