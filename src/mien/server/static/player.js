// Displays an analyzed file, from the browser's local copy if it can play that.

import { fetchPreview } from "./client.js";
import { createElement } from "./dom.js";

// Some mobile browsers present no frame until the video is played or seeked.
const FIRST_FRAME_TIMEOUT_MS = 3000;

/** Resolves to whether the browser can decode `blob`. */
function loadMedia(media, blob, readyEvent, signal) {
  signal.throwIfAborted();
  const objectUrl = URL.createObjectURL(blob);
  signal.addEventListener("abort", () => URL.revokeObjectURL(objectUrl));
  return new Promise((resolve, reject) => {
    media.addEventListener(readyEvent, () => resolve(true));
    media.addEventListener("error", () => resolve(false));
    signal.addEventListener("abort", () => reject(signal.reason));
    media.src = objectUrl;
  });
}

/** Uses the server's decoding, because browsers ignore the EXIF orientation of some formats. */
export async function showImage(file, recording, stage, signal) {
  const image = createElement("img", { alt: file.name });
  await loadMedia(image, await fetchPreview(file, false, signal), "load", signal);
  stage.showMedia(image, [image.naturalWidth, image.naturalHeight]);
  stage.showFrame(recording.frames[0]);
}

/** Resolves to whether the browser can play `file`. If not, the timeline still moves the boxes. */
export async function showVideo(file, size, recording, stage, timeline, signal) {
  const video = createElement("video", { controls: true, playsInline: true });
  // Fullscreen mode would hide the box overlay.
  video.setAttribute("controlslist", "nofullscreen");
  // Some browsers count on the container's clock, which need not start at 0. The first frame
  // that the player presents is the table's first, and so gives the offset.
  let origin_s = 0;
  const { promise: originReady, resolve: resolveOrigin } = Promise.withResolvers();
  video.requestVideoFrameCallback((_, { mediaTime }) => {
    origin_s = mediaTime - recording.frames[0].time_s;
    video.dataset.origin = origin_s;
    resolveOrigin();
  });
  // With an unknown video codec, a browser may load only the audio.
  const isPlayable = (await loadMedia(video, file, "loadeddata", signal)) && video.videoWidth > 0;
  // An earlier seek would change which frame is presented first.
  const seekPlayer = (time_s) => originReady.then(() => (video.currentTime = time_s + origin_s));
  setTimeout(resolveOrigin, FIRST_FRAME_TIMEOUT_MS);
  const showTime = (time_s) => {
    stage.showFrame(recording.frames[recording.findFrameIndex(time_s)]);
    timeline.setPlayhead(time_s);
  };
  const syncWithPlayer = () => {
    if (signal.aborted) return;
    showTime(video.currentTime - origin_s);
    if (!video.paused) requestAnimationFrame(syncWithPlayer);
  };
  video.onplay = syncWithPlayer;
  video.onseeking = () => showTime(video.currentTime - origin_s);
  stage.showMedia(isPlayable ? video : null, size);
  timeline.showRecording(recording, 0, recording.end_s, isPlayable ? seekPlayer : showTime);
  showTime(0);
  return isPlayable;
}
