// One photo's result. Selecting a face highlights its box and its card, and shows its details.

import { cloneTemplate } from "./dom.js";
import { createCard, formatSummary, showDetails } from "./face_cards.js";
import { ImageViewer } from "./image_viewer.js";

const SCROLL_MARGIN = 6;

export class ResultView {
  #element = cloneTemplate("faces-template");
  #faces;
  #viewer;
  #cards;

  /** Appends the view of a /preview `response` to `parent`. */
  constructor(parent, response) {
    parent.append(this.#element);
    this.#faces = response.result.faces;
    this.#viewer = new ImageViewer(this.#element.querySelector("figure"), response, (index) => this.#selectFace(index));
    this.#cards = this.#faces.map((face, index) => createCard(face, index, response.thumbnails[index]));
    this.#element.querySelector(".cards").append(...this.#cards);
    this.#cards.forEach((card, index) => {
      card.ariaLabel = this.#viewer.boxes[index].ariaLabel = formatSummary(this.#faces[index], index);
      card.addEventListener("click", () => {
        this.#selectFace(index);
        this.#viewer.centerFace(index);
      });
    });
    this.#element.addEventListener("keydown", (event) => this.#handleKey(event));
    this.#showEarLegend();
    this.#highlightFace(null);
    // A single face needs no selection to show its details.
    if (this.#faces.length === 1) this.#updateDetails(0);
    this.#element.classList.toggle("single-face", this.#faces.length === 1);
    this.#element.querySelector(".predictions").hidden = !this.#faces.length;
  }

  dispose() {
    this.#viewer.dispose();
  }

  #showEarLegend() {
    const legend = this.#element.querySelector(".ear-legend");
    legend.hidden = !this.#faces.some((face) => face.ear_box);
    const isEarUsed = this.#faces.some((face) => face.ear_used);
    legend.lastElementChild.textContent = isEarUsed ? "This model uses it." : "This model uses only the face.";
  }

  /** Selects the face at `index`, or none if it is null. */
  #selectFace(index) {
    this.#highlightFace(index);
    if (this.#faces.length > 1) this.#updateDetails(index);
    if (index !== null) this.#scrollToCard(this.#cards[index]);
  }

  #highlightFace(selectedIndex) {
    for (const elements of [this.#cards, this.#viewer.boxes, this.#viewer.labels]) {
      elements.forEach((element, index) => element.classList.toggle("selected", index === selectedIndex));
    }
    // The cards and the boxes are each one tab stop, within which the arrow keys move.
    for (const buttons of [this.#cards, this.#viewer.boxes]) {
      buttons.forEach((button, index) => {
        button.ariaPressed = index === selectedIndex;
        button.tabIndex = index === (selectedIndex ?? 0) ? 0 : -1;
      });
    }
  }

  #updateDetails(index) {
    const panel = this.#element.querySelector(".details");
    panel.hidden = index === null;
    if (index !== null) showDetails(panel, this.#faces[index], index);
  }

  #handleKey(event) {
    if (event.key === "Escape") return this.#selectFace(null);
    const buttons = [this.#cards, this.#viewer.boxes].find((group) => group.includes(event.target));
    if (!buttons || event.altKey || event.ctrlKey || event.metaKey) return;
    const columnCount = getComputedStyle(this.#cards[0].parentElement).gridTemplateColumns.split(" ").length;
    const rowStep = buttons === this.#cards ? columnCount : 1;
    const { length } = buttons;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -rowStep, ArrowDown: rowStep, Home: -length, End: length };
    if (!(event.key in steps)) return;
    event.preventDefault();
    const index = Math.min(Math.max(buttons.indexOf(event.target) + steps[event.key], 0), length - 1);
    buttons[index].focus({ preventScroll: true });
    this.#selectFace(index);
    this.#viewer.centerFace(index);
  }

  /** Scrolls the page until the whole photo is in view, and `card` is clear of it and of the details panel. */
  #scrollToCard(card) {
    const figure = this.#element.querySelector("figure");
    const stickyTop = parseFloat(getComputedStyle(figure).top);
    scrollBy(0, Math.min(figure.getBoundingClientRect().top - stickyTop, 0));
    const [figureRectangle, cardRectangle] = [figure.getBoundingClientRect(), card.getBoundingClientRect()];
    const isBelowFigure = cardRectangle.left < figureRectangle.right;
    const top = stickyTop + (isBelowFigure ? figureRectangle.height : 0) + SCROLL_MARGIN;
    const bottom = innerHeight - this.#element.querySelector(".details").offsetHeight - SCROLL_MARGIN;
    scrollBy(0, Math.min(Math.max(cardRectangle.bottom - bottom, 0), cardRectangle.top - top));
  }
}
