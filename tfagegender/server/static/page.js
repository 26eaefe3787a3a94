// The entry point: connects the page's controls to the batch.

import { Batch } from "./batch.js";
import { captureFrame, toggleCamera } from "./camera.js";
import { formatCount, getElement, showAlert } from "./dom.js";
import { createFileInput, listTransferredInputs } from "./files.js";

const batch = new Batch();

function addFiles(files) {
  showAlert("");
  batch.addInputs(files.map(createFileInput));
}

async function addTransferredFiles(dataTransfer) {
  const { inputs, skippedCount } = await listTransferredInputs(dataTransfer);
  const skipped = skippedCount ? `Skipped ${formatCount(skippedCount, "file")} without an image extension.` : "";
  showAlert(inputs.length ? skipped : `No image file was found in what you dropped or pasted. ${skipped}`);
  batch.addInputs(inputs);
}

getElement("choose").addEventListener("click", () => getElement("files").click());
getElement("camera").addEventListener("click", toggleCamera);
getElement("capture").addEventListener("click", async () => addFiles([await captureFrame()]));
getElement("download").addEventListener("click", () => {
  showAlert("");
  batch.downloadCsv();
});
getElement("clear").addEventListener("click", () => {
  showAlert("");
  batch.clear();
  getElement("choose").focus();
});
for (const input of [getElement("files"), getElement("snapshot")]) {
  input.addEventListener("change", () => {
    addFiles([...input.files]);
    input.value = "";
  });
}
document.addEventListener("paste", (event) => addTransferredFiles(event.clipboardData));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") addTransferredFiles(event.dataTransfer);
  });
}
