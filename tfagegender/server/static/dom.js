export const getElement = (id) => document.getElementById(id);

export const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);

export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Shows `message` above the results, or removes the current one if `message` is empty. */
export function showAlert(message) {
  getElement("alert").textContent = message;
  if (message) getElement("alert").scrollIntoView({ block: "nearest" });
}
