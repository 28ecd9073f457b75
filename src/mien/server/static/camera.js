// Live camera view. A frame is sent only after the previous response, so latency does not accumulate.

import { createElement } from "./dom.js";

const WINDOW_S = 30;
const FRAME_INTERVAL_MS = 33;
// With a lower reporting rate, the server still needs frames this often to keep its tracks.
const TRACKING_INTERVAL_MS = 50;

export async function openCamera(signal) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers offer the camera only to pages on localhost or HTTPS.");
  }
  const stream = await navigator.mediaDevices
    .getUserMedia({ video: { width: 640, facingMode: "user" } })
    .catch((error) => {
      throw new Error(`The camera cannot be used: ${error.message}.`);
    });
  const stopTracks = () => stream.getTracks().forEach((track) => track.stop());
  if (signal.aborted) stopTracks();
  signal.throwIfAborted();
  signal.addEventListener("abort", stopTracks);
  const video = createElement("video", { srcObject: stream, muted: true, playsInline: true });
  await video.play();
  return video;
}

/** Runs until `signal` is aborted. `onMessage` receives each server message. */
export function streamCamera(video, options, recording, stage, timeline, onMessage, signal) {
  const path = `api/live?${new URLSearchParams(options)}`;
  const socket = new WebSocket(new URL(path, location.href.replace(/^http/, "ws")));
  const interval_ms = options.fps ? TRACKING_INTERVAL_MS : FRAME_INTERVAL_MS;
  // The stage shows the video while streaming, and afterwards the last frame sent.
  const canvas = createElement("canvas", {});
  const view = createElement("div", {}, canvas, video);
  let lastSent_ms = 0;

  function sendFrame() {
    if (signal.aborted) return;
    lastSent_ms = performance.now();
    [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
    canvas.getContext("2d").drawImage(video, 0, 0);
    canvas.toBlob((blob) => signal.aborted || socket.send(blob), "image/jpeg", 0.9);
  }

  function showRows(rows) {
    rows.forEach((row) => recording.addRow(row));
    const frame = recording.frames.at(-1);
    const start_s = Math.max(0, frame.time_s - WINDOW_S);
    recording.dropFramesBefore(start_s);
    stage.size = [canvas.width, canvas.height];
    stage.showFrame(frame);
    timeline.showRecording(recording, start_s, start_s + WINDOW_S);
    timeline.setPlayhead(frame.time_s);
  }

  // A phone camera's aspect ratio changes when the device is rotated.
  video.onresize = () =>
    signal.aborted || stage.showMedia(view, [video.videoWidth, video.videoHeight]);
  video.onresize();
  return new Promise((resolve, reject) => {
    socket.onmessage = (message) => {
      const response = JSON.parse(message.data);
      if (response.error) return reject(new Error(response.error));
      if (response.rows?.length) showRows(response.rows);
      onMessage(response);
      setTimeout(sendFrame, lastSent_ms + interval_ms - performance.now());
    };
    socket.onclose = (event) => reject(new Error(event.reason || "The server ended the stream."));
    video.srcObject.getVideoTracks()[0].onended = () =>
      reject(new Error("The camera was disconnected."));
    signal.addEventListener("abort", () => {
      video.remove();
      socket.close();
      resolve();
    });
  });
}
