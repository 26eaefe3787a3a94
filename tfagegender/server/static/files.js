// Converts chosen, pasted and dropped files to inputs: objects with a `path` and an async `getFile`.

const IMAGE_EXTENSIONS = document.body.dataset.imageExtensions.split(",");
const collator = new Intl.Collator(undefined, { numeric: true });

export const createFileInput = (file) => ({ path: file.name, getFile: async () => file });

/**
 * Returns the `inputs` in a drop or paste, with each directory replaced by its images in name order, and the
 * `skippedCount` of the directories' other files. Call it during the event, after which `dataTransfer` is empty.
 */
export async function listTransferredInputs(dataTransfer) {
  const items = [...dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const inputs = [];
  let skippedCount = 0;
  for (const { entry, file } of items) {
    if (!entry?.isDirectory) {
      inputs.push(createFileInput(file));
      continue;
    }
    for await (const input of walkDirectory(entry)) {
      if (input) inputs.push(input);
      else skippedCount++;
    }
  }
  return { inputs, skippedCount };
}

/** Yields an input for each image below `directory`, and null for each other file. Hidden entries are ignored. */
async function* walkDirectory(directory) {
  let entries;
  try {
    entries = await readEntries(directory);
  } catch (error) {
    yield { path: directory.fullPath.slice(1), getFile: () => Promise.reject(error) };
    return;
  }
  for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
    if (entry.isDirectory) {
      yield* walkDirectory(entry);
    } else if (IMAGE_EXTENSIONS.some((extension) => entry.name.toLowerCase().endsWith(extension))) {
      const getFile = () => new Promise((resolve, reject) => entry.file(resolve, reject));
      yield { path: entry.fullPath.slice(1), getFile };
    } else {
      yield null;
    }
  }
}

async function readEntries(directory) {
  const reader = directory.createReader();
  const entries = [];
  // Each call returns only part of the directory: 100 entries in Chromium.
  while (true) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return entries.sort((first, second) => collator.compare(first.name, second.name));
    entries.push(...batch);
  }
}
