// A dialog that borrows the page's player, to show a track and to set a label's times.

import { describeTrack, findApexIndex, findLabelError, floorTime } from "./annotations.js";
import { getById } from "./dom.js";

/** `label` may be null. `updateLabel` takes its changed properties. */
export async function openReview(track, label, timeline, selectSource, updateLabel) {
  const dialog = getById("review");
  const borrowedElements = ["note", "view"].map(getById);
  const placeholders = borrowedElements.map((element) => {
    const placeholder = document.createElement("div");
    // Equal heights keep the gallery's scroll position.
    placeholder.style.height = `${element.offsetHeight}px`;
    element.replaceWith(placeholder);
    return placeholder;
  });
  getById("review-view").append(...borrowedElements);
  dialog.onclose = () => {
    dialog.querySelector("video")?.pause();
    placeholders.forEach((placeholder, index) => placeholder.replaceWith(borrowedElements[index]));
    document.activeElement.scrollIntoView({ block: "nearest" });
  };
  getById("review-heading").textContent = describeTrack(track);
  getById("review-range").hidden = true;
  dialog.ariaBusy = "true";
  dialog.showModal();
  const { onclose } = dialog;
  await selectSource(track.source);
  if (!dialog.open || dialog.onclose !== onclose) return;
  dialog.ariaBusy = "false";
  if (!timeline.recording) return;
  const index = label ? findApexIndex(track, label) : track.portrait.index;
  timeline.seekToFrame(track.times_s[Math.max(index, 0)]);
  if (label) showRangeControls(track, label, timeline, updateLabel);
}

function showRangeControls(track, label, timeline, updateLabel) {
  const showRange = () => {
    const apex_s = track.times_s[findApexIndex(track, label)];
    getById("review-status").textContent =
      `${label.className} from ${label.start_s}\u00a0s to ${label.end_s}\u00a0s` +
      (apex_s === undefined ? ". " : `, apex at ${floorTime(apex_s)}\u00a0s. `) +
      findLabelError(track, label);
  };
  for (const button of getById("review-range").querySelectorAll("button")) {
    button.onclick = () => {
      const { recording } = timeline;
      const index = recording.findFrameIndex(getById("seek").valueAsNumber);
      const { time_s } = recording.frames[index];
      // The end is exclusive, and the displayed frame is the range's last.
      const end_s = recording.frames[index + 1]?.time_s ?? recording.end_s;
      const values = { start_s: floorTime(time_s), apex_s: time_s, end_s: floorTime(end_s) };
      const { boundary } = button.dataset;
      const isOutside = time_s < label.start_s || time_s >= label.end_s;
      if (boundary === "apex_s" && isOutside) {
        getById("review-status").textContent = "The apex must be between the start and the end.";
        return;
      }
      updateLabel({ [boundary]: values[boundary] });
      showRange();
    };
  }
  getById("review-range").hidden = false;
  showRange();
}
