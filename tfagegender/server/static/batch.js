// The list of photos: processes them in input order, and shows their progress.

import { fetchCsv, fetchPreview } from "./api.js";
import { cloneTemplate, createElement, formatCount, getElement, showAlert } from "./dom.js";
import { ResultView } from "./result_view.js";

export class Batch {
  #results = [];
  #views = [];
  #inputCount = 0;
  #cancellation = new AbortController();
  // Requests are sent one at a time, so that a large batch does not fill the server's queue.
  #queue = Promise.resolve();

  /** Appends `inputs` (see files.js) to the queue, and scrolls to the first one. */
  addInputs(inputs) {
    const isIdle = this.#results.length === this.#inputCount;
    const { signal } = this.#cancellation;
    inputs.forEach((input, index) => {
      const article = cloneTemplate("result-template");
      article.querySelector("h2").textContent = input.path;
      getElement("results").append(article);
      this.#queue = this.#queue.then(() => this.#processInput(input, article, signal, isIdle && index === 0));
    });
    this.#inputCount += inputs.length;
    this.#updateProgress();
  }

  /** Cancels the pending inputs and removes all results. */
  clear() {
    this.#cancellation.abort();
    this.#cancellation = new AbortController();
    this.#views.forEach((view) => view.dispose());
    [this.#results, this.#views, this.#inputCount] = [[], [], 0];
    getElement("results").replaceChildren();
    this.#updateProgress();
  }

  async downloadCsv() {
    try {
      const href = URL.createObjectURL(await fetchCsv(this.#results));
      createElement("a", { href, download: "predictions.csv" }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      showAlert(`The CSV could not be created: ${error.message}`);
    }
  }

  async #processInput(input, article, signal, shouldScroll) {
    if (signal.aborted) return;
    const message = article.querySelector(".message");
    message.textContent = "Processing…";
    if (shouldScroll) article.scrollIntoView();
    let result;
    try {
      const response = await fetchPreview(await input.getFile(), signal);
      if (signal.aborted) return;
      result = response.result;
      this.#views.push(new ResultView(article, response));
      message.textContent = `${result.faces.length ? formatCount(result.faces.length, "face") : "No face"} found.`;
      if (result.synthetic) message.append(" This model was trained on synthetic data: ignore its predictions.");
    } catch (error) {
      if (signal.aborted) return;
      result = { status: "unreadable", faces: [], error: error.message };
      article.classList.add("failed");
      message.textContent = `Failed: ${error.message}`;
    }
    this.#results.push({ ...result, path: input.path.toWellFormed() });
    this.#updateProgress();
    // Until now the page may have been too short to scroll the article to the top.
    if (shouldScroll && article.getBoundingClientRect().top > 0) article.scrollIntoView();
  }

  #updateProgress() {
    const doneCount = this.#results.length;
    const faceCount = this.#results.reduce((sum, { faces }) => sum + faces.length, 0);
    const failedCount = this.#results.filter(({ status }) => status === "unreadable").length;
    const parts = [`${doneCount} of ${formatCount(this.#inputCount, "photo")} done`, formatCount(faceCount, "face")];
    if (failedCount) parts.push(`${failedCount} failed`);
    const status = parts.map((part) => part.replace(" ", "\u00a0")).join(", ");
    getElement("status").textContent = this.#inputCount ? status : "";
    getElement("toolbar").classList.toggle("empty", !this.#inputCount);
    // A CSV of an unfinished batch would lack rows without saying so.
    getElement("download").disabled = doneCount < this.#inputCount;
    getElement("progress").value = doneCount / (this.#inputCount || 1);
  }
}
