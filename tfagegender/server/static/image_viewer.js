// A photo with numbered face boxes, which can be zoomed and panned.

import { createElement } from "./dom.js";
import { findNearestPoint, getCenter, layOutLabels } from "./label_layout.js";

const ZOOM_STEP = 2;
const MAX_ZOOM = 8;
/** A click within this many CSS pixels of a box selects it, since the boxes in a crowd are smaller than a fingertip. */
const CLICK_TOLERANCE = 20;
/** The viewport's padding above and below the photo, which labels may use. It matches page.css. */
const VERTICAL_PADDING = 19;

export class ImageViewer {
  /** A button and a number label for each face. */
  boxes;
  labels;
  #figure;
  #viewport;
  #stage;
  #faces;
  #imageWidth;
  #zoom = 1;
  #resizeObserver = new ResizeObserver(() => this.#positionLabels());

  /** Fills `figure` from a /preview response. `onSelect` is called with a clicked face's index, or with null. */
  constructor(figure, { result, width, height, preview }, onSelect) {
    this.#figure = figure;
    this.#viewport = figure.querySelector(".viewport");
    this.#stage = figure.querySelector(".stage");
    this.#faces = result.faces;
    this.#imageWidth = width;
    this.#stage.style.setProperty("--aspect-ratio", width / height);
    // Unlike a data URL, a Blob can be paged out to disk, which matters in a large batch.
    const previewBytes = Uint8Array.from(atob(preview), (character) => character.charCodeAt());
    figure.querySelector("img").src = URL.createObjectURL(new Blob([previewBytes], { type: "image/jpeg" }));

    const createBox = (tag, className, box) => {
      const element = createElement(tag, { className });
      ["left", "top", "width", "height"].forEach((property, index) => {
        element.style[property] = `${(100 * box[index]) / (index % 2 ? height : width)}%`;
      });
      return element;
    };
    const earBoxes = this.#faces.flatMap((face) => (face.ear_box ? createBox("div", "ear-box", face.ear_box) : []));
    this.boxes = this.#faces.map((face) => createBox("button", "face-box", face.box));
    this.labels = this.#faces.map((_, index) => createElement("span", { className: "number", textContent: index + 1 }));
    figure.querySelector(".boxes").append(...earBoxes, ...this.boxes);
    figure.querySelector(".numbers").append(...this.labels);

    figure.querySelector(".zoom-in").addEventListener("click", () => this.#setZoom(this.#zoom * ZOOM_STEP));
    figure.querySelector(".zoom-out").addEventListener("click", () => this.#setZoom(this.#zoom / ZOOM_STEP));
    this.#addPointerListeners(onSelect);
    this.#setZoom(1);
    this.#resizeObserver.observe(this.#stage);
  }

  /** Pans a zoomed photo so that the face at `index` is in the center. */
  centerFace(index) {
    this.#centerPoint(getCenter(this.boxes[index].getBoundingClientRect()));
  }

  dispose() {
    this.#resizeObserver.disconnect();
    URL.revokeObjectURL(this.#figure.querySelector("img").src);
  }

  #setZoom(zoom) {
    const selectedBox = this.#stage.querySelector(".face-box.selected");
    const anchor = getCenter((selectedBox ?? this.#viewport).getBoundingClientRect());
    const before = this.#stage.getBoundingClientRect();
    this.#zoom = Math.min(Math.max(zoom, 1), MAX_ZOOM);
    this.#stage.style.setProperty("--zoom", this.#zoom);
    this.#figure.classList.toggle("zoomed", this.#zoom > 1);
    // The `disabled` attribute would take the keyboard focus away from the button.
    this.#figure.querySelector(".zoom-out").ariaDisabled = this.#zoom === 1;
    this.#figure.querySelector(".zoom-in").ariaDisabled = this.#zoom === MAX_ZOOM;
    const after = this.#stage.getBoundingClientRect();
    const ratio = after.width / before.width;
    this.#centerPoint({ x: after.x + (anchor.x - before.x) * ratio, y: after.y + (anchor.y - before.y) * ratio });
  }

  #centerPoint({ x, y }) {
    const center = getCenter(this.#viewport.getBoundingClientRect());
    this.#viewport.scrollBy(x - center.x, y - center.y);
  }

  #addPointerListeners(onSelect) {
    let dragDistance = 0;
    this.#stage.addEventListener("pointerdown", () => (dragDistance = 0));
    // A touch pans by native scrolling, but a mouse does not.
    this.#stage.addEventListener("pointermove", ({ pointerType, buttons, movementX, movementY }) => {
      if (pointerType !== "mouse" || buttons !== 1 || this.#zoom === 1) return;
      this.#viewport.scrollBy(-movementX, -movementY);
      dragDistance += Math.hypot(movementX, movementY);
    });
    this.#stage.addEventListener("click", (event) => {
      const isKeyboardClick = event.detail === 0;
      if (isKeyboardClick || dragDistance < 5) onSelect(this.#findClickedFace(event));
    });
  }

  #findClickedFace({ target, clientX: x, clientY: y }) {
    const targetIndex = Math.max(this.boxes.indexOf(target), this.labels.indexOf(target));
    if (targetIndex >= 0) return targetIndex;
    const distances = this.boxes.map((box) => {
      const nearest = findNearestPoint(box.getBoundingClientRect(), { x, y });
      return Math.hypot(nearest.x - x, nearest.y - y);
    });
    const minDistance = Math.min(...distances);
    return minDistance <= CLICK_TOLERANCE ? distances.indexOf(minDistance) : null;
  }

  #positionLabels() {
    const { width, height } = this.#stage.getBoundingClientRect();
    const scale = width / this.#imageWidth;
    const boxes = this.#faces.map(({ box }) => {
      const [x, y, width, height] = box.map((value) => value * scale);
      return { x, y, width, height };
    });
    const bounds = { x: 0, y: -VERTICAL_PADDING, width, height: height + 2 * VERTICAL_PADDING };
    const leaderLines = this.#stage.querySelector("svg");
    leaderLines.replaceChildren();
    layOutLabels(boxes, bounds).forEach((label, index) => {
      const element = this.labels[index];
      Object.assign(element.style, { left: `${label.x}px`, top: `${label.y}px`, width: `${label.width}px` });
      element.classList.toggle("overlapping", Boolean(label.isOverlapping));
      if (label.isOverlapping) return;
      const [start, end] = [getCenter(label), label.lineEnd];
      const line = leaderLines.appendChild(document.createElementNS(leaderLines.namespaceURI, "line"));
      for (const [name, value] of Object.entries({ x1: start.x, y1: start.y, x2: end.x, y2: end.y })) {
        line.setAttribute(name, value);
      }
    });
  }
}
