// Analysis of one or more files into one table.

import { checkReadable, fetchApi, uploadFile, waitForJob } from "./client.js";
import { formatCount, formatPercent } from "./dom.js";

export class Batch {
  /** { file, name, frames, size } of each file that has a frame. */
  sources = [];
  warnings = [];
  skippedNames = [];

  constructor(id, maxUploadBytes) {
    Object.assign(this, { id, maxUploadBytes });
  }

  /** A file that fails becomes a warning. Throws only if the server is gone or on `signal`. */
  async addFile(upload, onProgress, signal) {
    const { file, name } = upload;
    try {
      await this.#checkFile(upload);
      const reportUpload = (fraction) =>
        onProgress(`Sending: ${formatPercent(fraction)}`, fraction);
      reportUpload(0);
      await uploadFile(this.id, upload, reportUpload, signal);
    } catch (error) {
      await fetchApi(`jobs/${this.id}`, { signal });
      this.warnings.push(`${name} is not in the table: ${error.message}`);
      // The server may not have noticed yet that the upload failed.
      await waitForJob(this.id, () => {}, signal);
      return;
    }
    const reportAnalysis = ({ state, frames, progress }) => {
      const text = progress || !frames ? formatPercent(progress) : formatCount(frames, "frame");
      onProgress(state === "queued" ? "Waiting in the queue" : `Analyzing: ${text}`, progress);
    };
    const { state, frames, size, error, notice } = await waitForJob(
      this.id,
      reportAnalysis,
      signal,
    );
    if (state === "failed") return void this.warnings.push(`${name} is not in the table: ${error}`);
    if (frames) this.sources.push({ file, name, frames, size });
    if (error) this.warnings.push(`${name}${frames ? " was read only in part" : ""}: ${error}`);
    else if (!frames) this.skippedNames.push(name);
    if (notice) this.warnings.push(`${name} has several streams: ${notice}`);
  }

  async #checkFile({ file, error }) {
    if (error) throw new Error(error);
    if (file.size > this.maxUploadBytes) {
      throw new Error(`it exceeds this server's limit of ${this.maxUploadBytes / 1e9} GB.`);
    }
    await checkReadable(file);
  }
}
