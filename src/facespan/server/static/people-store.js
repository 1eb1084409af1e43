// The enrolled people, which all views share.

import { getJson } from "./api.js";
import { createElement, setChildren } from "./dom.js";

const HUES = [255, 350, 150, 305, 200, 25, 125];
const MAX_SUGGESTED_NAMES = 5000;
let [peopleByName, suggestedNames] = [new Map(), ""];

export async function loadPeople() {
  const people = await getJson("people");
  peopleByName = new Map(people.map((person) => [person.name, person]));
  const names = people.slice(0, MAX_SUGGESTED_NAMES).map(({ name }) => name);
  if (suggestedNames !== (suggestedNames = JSON.stringify(names))) {
    setChildren(document.querySelector("#names"), names.map((value) => createElement("option", { value })));
  }
  return people;
}

export const normalizeName = (name) => name.normalize().trim().replace(/\s+/g, " ");
export const findPersonByName = (name) => peopleByName.get(normalizeName(name));

/** Rejects if one of `names` was renamed or removed elsewhere, so that a stale view does not create the person again. */
export async function checkEnrolled(names) {
  if (names.length) await loadPeople();
  const missingName = names.find((name) => !peopleByName.has(name));
  if (missingName) throw Object.assign(new Error(`${missingName} was renamed or removed`), { status: 404 });
}

/** Returns a color that is stable for each person. Amber is reserved for unknown faces. */
export function getFaceColor({ person_id: personId, ignored }) {
  if (ignored) return "#aab4b0";
  return personId ? `oklch(0.8 0.14 ${HUES[personId % HUES.length]})` : "var(--unknown)";
}

export function createNameInput(attributes) {
  return createElement("input", { list: "names", required: true, pattern: ".*\\S.*", maxlength: 200, autocomplete: "off", ...attributes });
}
