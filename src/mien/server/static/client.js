// HTTP API client.

const POLL_INTERVALS_MS = [30, 60, 120, 250];
const CONNECTION_ERROR_MESSAGE = "The server does not respond. Is mien serve still running?";

export async function fetchApi(path, options) {
  const response = await fetch(`api/${path}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(CONNECTION_ERROR_MESSAGE);
  });
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

export async function createBatch(options, signal) {
  const path = `batches?${new URLSearchParams(options)}`;
  return (await (await fetchApi(path, { method: "POST", signal })).json()).id;
}

/** Adds a file to a batch. Unlike fetch, XMLHttpRequest reports upload progress. */
export function uploadFile(id, { file, name, isInDirectory }, onProgress, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    const query = new URLSearchParams({ name, skip_non_media: isInDirectory });
    request.open("POST", `api/batches/${id}/files?${query}`);
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onload = () =>
      request.status === 202
        ? resolve()
        : reject(new Error(request.response?.detail ?? request.statusText));
    request.onerror = () => reject(new Error(CONNECTION_ERROR_MESSAGE));
    request.onabort = () => reject(signal.reason);
    const abortRequest = () => request.abort();
    signal.addEventListener("abort", abortRequest);
    request.onloadend = () => signal.removeEventListener("abort", abortRequest);
    request.send(file);
  });
}

/** Resolves to the job's status once it is done or has failed. */
export async function waitForJob(id, onStatus, signal) {
  for (let attempt = 0; ; attempt++) {
    await new Promise((resolve) =>
      setTimeout(resolve, POLL_INTERVALS_MS[attempt] ?? POLL_INTERVALS_MS.at(-1)),
    );
    const job = await (await fetchApi(`jobs/${id}`, { signal })).json();
    if (job.state === "done" || job.state === "failed") return job;
    onStatus(job);
  }
}

/** Streams rows, because the table of a long video is too large to parse at once. */
export async function readRows(id, source, onRow, signal) {
  const query = new URLSearchParams({ format: "jsonl", source });
  const response = await fetchApi(`jobs/${id}/table?${query}`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop();
    for (const line of lines) onRow(JSON.parse(line));
  }
}

/** Resolves to a copy of `file` that the browser can decode. */
export async function fetchPreview(file, isVideo, signal) {
  const options = { method: "POST", body: file, signal };
  return (await fetchApi(`preview?video=${isVideo}`, options)).blob();
}

/** Resolves to the tracks of an analyzed file, with their episodes and thumbnails. */
export async function fetchGallery(id, { file, name }, signal) {
  await checkReadable(file);
  const path = `jobs/${id}/gallery?${new URLSearchParams({ source: name })}`;
  return (await (await fetchApi(path, { method: "POST", body: file, signal })).json()).tracks;
}

/** Uploading a moved or deleted file would fail like a lost connection. */
export const checkReadable = (file) => file.slice(0, 1).arrayBuffer();

/** Works during page unload. Errors are ignored, since the job may already be deleted. */
export function deleteJob(id) {
  fetch(`api/jobs/${id}`, { method: "DELETE", keepalive: true }).catch(() => {});
}
