// The uncertain faces, each with its likely people. It is loaded again after each answer.

import { getJson } from "./api.js";
import { createElement } from "./dom.js";
import { FaceGrid } from "./face-grid.js";
import { formatEvidence } from "./format.js";
import { createLazyImage, fetchPortrait } from "./images.js";
import { formatCloseCall, listCloseCallNames, TOP_K } from "./likely-people.js";
import { findPersonByName, loadPeople } from "./people-store.js";

const getProposedName = (face) => (face.source === "xmp" ? face.nearest : face.name ?? listCloseCallNames(face)[0] ?? face.nearest);

async function fetchUncertainFaces(query, limit) {
  const [faces] = await Promise.all([getJson("faces/uncertain", { ...query, limit, top_k: TOP_K }), loadPeople()]);
  return { faces: faces.map((face) => ({ ...face, candidate: getProposedName(face) })), cursor: null };
}

/** Returns a function that creates the portrait of a person by name, and downloads it once. */
function createPortraitFactory() {
  const portraitsByName = new Map();
  return (name) => {
    const person = findPersonByName(name);
    if (!person) return createElement("img", { alt: "" }); // a tag can name a new person
    return createLazyImage(() => {
      if (!portraitsByName.has(name)) portraitsByName.set(name, fetchPortrait(person.id));
      return portraitsByName.get(name);
    });
  };
}

export function createReviewQueue(query, emptyState) {
  return new FaceGrid({
    fetchPage: (_, limit) => fetchUncertainFaces(query, limit), actionNames: ["confirm", "reject", "rename", "ignore"], selectsOnClick: true, isQueue: true,
    createPortrait: createPortraitFactory(), includesFace: () => false, getDetail: formatEvidence, emptyState,
    getTitle: (face) => formatCloseCall(face) ?? `${face.candidate}?`,
  });
}
