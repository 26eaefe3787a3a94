import { getElement, showAlert } from "./dom.js";

const viewfinder = getElement("viewfinder");
let isOpening = false;

/** Starts or stops the camera on a click event. */
export async function toggleCamera(event) {
  // Browsers allow the live camera only on localhost or HTTPS. Elsewhere, this input opens a phone's camera app.
  if (!navigator.mediaDevices) return getElement("snapshot").click();
  // A second request would open a stream that nothing stops. `detail` is 2 for the second click of a double click.
  if (isOpening || event.detail > 1) return;
  showAlert("");
  if (viewfinder.srcObject) stopCamera();
  else await startCamera();
  viewfinder.hidden = getElement("capture").hidden = !viewfinder.srcObject;
  getElement("camera").textContent = viewfinder.srcObject ? "Stop the camera" : "Use the camera";
}

/** Returns the current frame as a JPEG File. */
export async function captureFrame() {
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [viewfinder.videoWidth, viewfinder.videoHeight];
  canvas.getContext("2d").drawImage(viewfinder, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.95));
  return new File([blob], `Camera, ${new Date().toLocaleTimeString()}`);
}

async function startCamera() {
  isOpening = true;
  try {
    viewfinder.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user" } });
    await viewfinder.play();
  } catch (error) {
    stopCamera();
    showAlert(`The camera could not be opened: ${error.message}`);
  } finally {
    isOpening = false;
  }
}

function stopCamera() {
  viewfinder.srcObject?.getTracks().forEach((track) => track.stop());
  viewfinder.srcObject = null;
}
