// Presents one face's prediction, as a compact card and in detail.

import { cloneTemplate } from "./dom.js";

/** Below this probability, the predicted gender is shown as uncertain. */
const MIN_GENDER_PROBABILITY = 0.7;

const formatPercent = (probability) => `${Math.round(100 * probability)}%`;
const isGenderUncertain = (face) => face.gender && face.gender_probabilities[face.gender] < MIN_GENDER_PROBABILITY;

/** Returns text such as "Face 3: about 34, female". */
export function formatSummary(face, index) {
  const age = face.age === null ? null : `about ${Math.round(face.age)}`;
  const gender = isGenderUncertain(face) ? "gender uncertain" : face.gender;
  return `Face ${index + 1}: ${[age, gender].filter(Boolean).join(", ") || "no prediction"}`;
}

/** Returns a button that shows `face` with its `thumbnail`, a base64 JPEG. */
export function createCard(face, index, thumbnail) {
  const card = cloneTemplate("card-template");
  card.querySelector(".number").textContent = index + 1;
  card.querySelector("img").src = `data:image/jpeg;base64,${thumbnail}`;
  if (face.age !== null) {
    card.querySelector(".age strong").textContent = Math.round(face.age);
    card.querySelector(".age small").textContent = face.age_range.join("–");
  }
  const gender = card.querySelector(".gender");
  gender.textContent = isGenderUncertain(face) ? "uncertain" : (face.gender ?? (face.error ? "no ear" : ""));
  gender.classList.toggle("uncertain", Boolean(isGenderUncertain(face) || face.error));
  return card;
}

/** Shows the age range, the probabilities and the ear status of `face` in `panel`. */
export function showDetails(panel, face, index) {
  const genders = Object.entries(face.gender_probabilities ?? {});
  const sentences = [
    face.age_range && `Most likely ${face.age_range.join(" to ")} years old`,
    genders.map(([name, probability]) => `${formatPercent(probability)} ${name}`).join(", "),
    describeEar(face),
  ];
  panel.querySelector("h3").textContent = formatSummary(face, index);
  panel.querySelector("p").textContent = `${sentences.filter(Boolean).join(". ")}.`;
  const ageGroups = Object.entries(face.age_probabilities ?? {});
  const maxProbability = Math.max(...ageGroups.map(([, probability]) => probability));
  // JavaScript moves integer keys, such as the one-year group "18", to the front of an object.
  ageGroups.sort(([first], [second]) => parseInt(first) - parseInt(second));
  const bars = ageGroups.map(([name, probability]) => {
    const bar = cloneTemplate("bar-template");
    bar.querySelector(".percent").textContent = formatPercent(probability);
    bar.querySelector(".group").textContent = name;
    bar.style.setProperty("--relative-probability", probability / maxProbability);
    return bar;
  });
  panel.querySelector("ul").replaceChildren(...bars);
}

function describeEar(face) {
  if (face.ear_used) return "The ear was used";
  if (face.ear_box) return "An ear is visible, but was not used";
  return face.error ? "This model needs an ear, and none was found" : null;
}
