// The views of one person, and of several people together.

import { buildPath } from "./api.js";
import { createElement, createEmptyState, createHeading, createIcon } from "./dom.js";
import { formatCaptureDate, formatCount, formatEvidence, formatFileName, formatList } from "./format.js";
import { createLazyImage } from "./images.js";
import { loadPeople } from "./people-store.js";
import { showMergeDialog, showRemovePersonDialog, showRenameDialog } from "./person-dialogs.js";
import { createSampleList } from "./samples.js";
import { hasFilters } from "./search-filters.js";
import { createSearchResults } from "./search-results.js";

const createBackLink = () => createElement("a.back", { href: "#people" }, createIcon("back"), "All people");

export async function renderPersonView(person, tabName, hasOtherPeople) {
  const { id, name } = person;
  const showsSamples = tabName === "samples";
  const results = !showsSamples && await createSearchResults({ person: id, uploads: true }, name, {
    actionNames: ["confirm", "reject", "rename", "ignore"], includesFace: (face) => face.name === name, getTitle: formatFileName,
    getDetail: (face) => [formatCaptureDate(face), formatEvidence(face)].filter(Boolean).join(", "),
    emptyState: createEmptyState("identify", "No photos or videos", `No indexed file or upload shows this person${hasFilters() ? " within these filters" : ""}.`),
  });

  /** Only the faces are reloaded, unless the person was renamed or no longer exists. */
  async function refresh(renderAgain) {
    const isUnchanged = (await loadPeople()).some((other) => other.id === id && other.name === name);
    return results && isUnchanged ? results.refresh() : renderAgain();
  }

  return {
    refresh,
    nodes: [
      createBackLink(),
      createHeading(name, null,
        results.downloadButtons,
        createElement("a.button", { href: `#enroll/${id}` }, "Add samples"),
        createElement("button", { onclick: () => showRenameDialog(person) }, "Rename"),
        hasOtherPeople && createElement("button", { onclick: () => showMergeDialog(person) }, "Merge"),
        createElement("button.danger", { onclick: () => showRemovePersonDialog(person) }, "Remove")),
      createElement("nav.tabs", { "aria-label": "Person" },
        createElement("a", { href: `#people/${id}`, "aria-current": !showsSamples && "page" }, "Photos and videos"),
        createElement("a", { href: `#people/${id}/samples`, "aria-current": showsSamples && "page" }, "Samples")),
      results ? results.nodes : await createSampleList(person),
    ],
  };
}

/** Returns the time in the track `face` at which most people are visible, preferably that of its best frame. */
function findSharedTime(face, faces) {
  if (face.track === null) return face.time;
  const tracks = faces.filter((other) => other.file_id === face.file_id);
  const listVisible = (time) => tracks.filter(({ start, end }) => start <= time && time <= end);
  const countPeople = (time) => new Set(listVisible(time).map((track) => track.person_id)).size;
  const times = listVisible(face.start).concat(tracks.filter(({ start }) => face.start < start && start <= face.end))
    .map(({ start }) => Math.max(start, face.start)).map((start) => (start + Math.min(...listVisible(start).map(({ end }) => end))) / 2);
  return times.reduce((best, time) => (countPeople(time) > countPeople(best) ? time : best), face.time);
}

export async function renderTogetherView(people) {
  const results = await createSearchResults({ person: people.map(({ id }) => id), uploads: true }, "together", {
    // Each photo or moment is listed once, by the first person's face.
    mapFaces: (faces) => faces.filter((face) => face.person_id === people[0].id).map((face) => ({ ...face, time: findSharedTime(face, faces) })),
    actionNames: [], isLarge: true, getTitle: formatFileName, getDetail: formatCaptureDate,
    createImage: ({ file_id: fileId, time, page }) => createLazyImage(buildPath(`kept/${fileId}/image`, { size: 640, time, page })),
    emptyState: createEmptyState("people", "Never together", "No photo or video shows all of them at the same time."),
  });
  const title = formatList(people.map(({ name }) => name));
  const subtitle = `Photos and video moments that show these ${formatCount(people.length, "person", "people")} together.`;
  return { refresh: results.refresh, nodes: [createBackLink(), createHeading(title, subtitle, results.downloadButtons), results.nodes] };
}
