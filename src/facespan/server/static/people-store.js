// The enrolled people, which all views share.

import { getJson } from "./api.js";
import { createElement, setChildren } from "./dom.js";

const HUES = [255, 350, 150, 305, 200, 25, 125];
const MAX_SUGGESTED_NAMES = 5000;
let [peopleByName, peopleByKey, suggestedNames] = [new Map(), null, ""];

export async function loadPeople() {
  const people = await getJson("people");
  [peopleByName, peopleByKey] = [new Map(people.map((person) => [person.name, person])), null];
  const names = people.slice(0, MAX_SUGGESTED_NAMES).map(({ name }) => name);
  if (suggestedNames !== (suggestedNames = JSON.stringify(names))) {
    setChildren(document.querySelector("#names"), names.map((value) => createElement("option", { value })));
  }
  return people;
}

export const normalizeName = (name) => name.normalize().trim().replace(/\s+/g, " ");

/** As the server's `compute_name_key`. The three conversions fold case, which must not change a dotless i. */
const computeNameKey = (name) => normalizeName(name.replace(/[\p{Cf}\p{Default_Ignorable_Code_Point}\u2800]/gu, "").normalize("NFD")
  .replace(/[^\u0131]+/g, (text) => text.toLowerCase().toUpperCase().toLowerCase()));

export function findPersonByName(name) {
  peopleByKey ??= new Map([...peopleByName].map(([other, person]) => [computeNameKey(other), person]));
  return peopleByName.get(normalizeName(name)) ?? peopleByKey.get(computeNameKey(name));
}

/** Returns the spelling under which the server stores a typed name. */
export const resolveName = (name) => findPersonByName(name)?.name ?? normalizeName(name);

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
