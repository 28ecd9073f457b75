// Turns selected or dropped files and directories into uploads: { file, name, isInDirectory }.

// What `mien analyze` skips in a directory.
const IGNORED_NAME = /^(\..*|thumbs\.db|desktop\.ini|__macosx|@eadir|\$recycle\.bin)$/i;
const collator = new Intl.Collator("en", { numeric: true });

export const listSelectedFiles = (files) =>
  prepareUploads(
    Array.from(files, (file) => ({ file, name: file.webkitRelativePath || file.name })),
  );

/** Must be called during the drop event, after which the browser empties `dataTransfer`. */
export async function listDroppedFiles(dataTransfer) {
  const items = [...dataTransfer.items].filter(({ kind }) => kind === "file");
  const groups = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    if (entry?.isDirectory) return readDirectory(entry);
    const file = item.getAsFile();
    return [{ file, name: file.name }];
  });
  return prepareUploads((await Promise.all(groups)).flat());
}

/** An entry that cannot be read has an `error` instead of a `file`. */
async function readDirectory(directory) {
  const reader = directory.createReader();
  const uploads = [];
  const addFailure = (entry, error) =>
    uploads.push({ name: entry.fullPath.slice(1), error: error.message });
  // Each call returns at most 100 entries.
  const readEntries = () =>
    new Promise(reader.readEntries.bind(reader)).catch(
      (error) => (addFailure(directory, error), []),
    );
  for (let entries = await readEntries(); entries.length; entries = await readEntries()) {
    for (const entry of entries.filter(({ name }) => !IGNORED_NAME.test(name))) {
      if (entry.isDirectory) {
        for (const upload of await readDirectory(entry)) uploads.push(upload);
        continue;
      }
      await new Promise(entry.file.bind(entry)).then(
        (file) => uploads.push({ file, name: entry.fullPath.slice(1) }),
        (error) => addFailure(entry, error),
      );
    }
  }
  return uploads;
}

/** Drops ignored files, sorts in natural order, and makes the names unique. */
function prepareUploads(uploads) {
  const usedNames = new Set();
  return uploads
    .filter(
      ({ name }) =>
        !name
          .split("/")
          .slice(1)
          .some((segment) => IGNORED_NAME.test(segment)),
    )
    .sort((first, second) => collator.compare(first.name, second.name))
    .map((upload) => {
      let { name } = upload;
      for (let copy = 2; usedNames.has(name); copy++) name = `${upload.name} (${copy})`;
      usedNames.add(name);
      return { ...upload, name, isInDirectory: name.includes("/") };
    });
}
