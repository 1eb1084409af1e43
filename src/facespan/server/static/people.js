// The people view, and those of one person, their samples and several people together.

import { buildPath, getJson, sendRequest } from "./api.js";
import { clearUndoHistory, commitChange, refreshIfChanged } from "./changes.js";
import { showConfirmDialog, showNameDialog } from "./dialogs.js";
import { createElement, createEmptyState, createHeading, createIcon, createIconButton, createTabs, paginateList, setChildren } from "./dom.js";
import { formatCaptureDate, formatCount, formatEvidence, formatFaceSource, formatFileName, formatList } from "./format.js";
import { createLazyImage, createVideoBadge, fetchPortrait } from "./images.js";
import { loadPeople } from "./people-store.js";
import { showMergeDialog, showRemovePersonDialog, showRenameDialog } from "./person-dialogs.js";
import { createSearchResults, hasFilters } from "./search-results.js";

const normalizeForSearch = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().trim();

/** `idList` has comma-separated person ids. */
export async function renderPeopleView(idList = "", tabName) {
  const people = await loadPeople();
  const selectedPeople = people.filter(({ id }) => idList.split(",").includes(String(id)));
  if (selectedPeople.length > 1) return renderTogetherView(selectedPeople);
  if (selectedPeople.length) return renderPersonView(selectedPeople[0], tabName, people.length > 1);
  if (!people.length) {
    const emptyState = createEmptyState("people", "Nobody is enrolled yet", "Enroll someone from one photo, or name the clusters under Review.",
      createElement("a.button.primary", { href: "#enroll" }, "Enroll someone"));
    return { nodes: [createHeading("People", "Everyone whom you have enrolled."), emptyState] };
  }
  const [list, footer, selectedIds] = [createElement("div.people"), createElement("div"), new Set()];
  const togetherButton = createElement("button.primary", { disabled: true, onclick: () => (location.hash = `people/${[...selectedIds]}`) }, "Show together");
  const searchInput = createElement("input", { type: "search", placeholder: "Search", "aria-label": "Search people", oninput: filterPeople });

  function createPersonTile({ id, name, samples }) {
    function onchange() {
      if (!selectedIds.delete(id)) selectedIds.add(id);
      togetherButton.disabled = selectedIds.size < 2;
    }
    return createElement("div.card.person", {},
      createElement("a", { href: `#people/${id}` }, createLazyImage(() => fetchPortrait(id)),
        createElement("strong.name", { title: name }, name), createElement("small.muted", {}, formatCount(samples, "sample"))),
      createElement("input", { type: "checkbox", "aria-label": `Select ${name}`, checked: selectedIds.has(id), onchange }));
  }

  function filterPeople() {
    const matches = people.filter(({ name }) => normalizeForSearch(name).includes(normalizeForSearch(searchInput.value)));
    setChildren(footer, paginateList(list, matches, 60, createPersonTile), !matches.length && createElement("p.muted", {}, "Nobody has such a name."));
  }

  filterPeople();
  const subtitle = `${formatCount(people.length, "person", "people")}. Select several to find them together.`;
  return { nodes: [createHeading("People", subtitle, searchInput, togetherButton), list, footer] };
}

const createBackLink = () => createElement("a.back", { href: "#people" }, createIcon("back"), "All people");

async function renderPersonView(person, tabName, hasOtherPeople) {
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
      createTabs("Person", [[`#people/${id}`, "Photos and videos", !showsSamples], [`#people/${id}/samples`, "Samples", showsSamples]]),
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

async function renderTogetherView(people) {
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

async function createSampleList(person) {
  const samples = await getJson(`people/${person.id}/samples`);
  const list = createElement("div.people");
  const moreButton = paginateList(list, samples, 60, (sample) => createSampleTile(person, sample, samples.length === 1));
  return createElement("section", {}, createElement("p.caption.muted", {}, "Other faces are matched against these samples."), list, moreButton);
}

function createSampleTile(person, sample, isOnlySample) {
  const getPath = (personId) => `people/${personId}/samples/${sample.id}`;
  const moveSample = (personId, name) => sendRequest("PATCH", getPath(personId), { body: { name } });
  const cropPath = sample.has_crop && `samples/${sample.id}/crop`;
  const source = formatFaceSource(sample) || `Sample ${sample.id}`;

  function showMoveDialog() {
    return showNameDialog({
      title: "Who is this?", image: cropPath && createLazyImage(cropPath), value: person.name,
      describeAction: (other) => ["Move", other ? `${other.name} is already enrolled.` : "A new name adds a person."],
      onConfirm: (name, other) => other?.id !== person.id && commitChange(`Moved a sample to ${other?.name ?? name}`, async () => {
        const owner = await moveSample(person.id, name);
        // A person whom a later move left empty returns from its undo with another ID.
        return async () => moveSample((await loadPeople()).find((other) => other.name === owner.name)?.id ?? owner.id, person.name);
      }),
    }).then(refreshIfChanged);
  }

  function showRemoveDialog() {
    const note = isOnlySample ? `It is the last one, so ${person.name} is removed too, unless other faces are labeled with that name. Indexed faces stay. ` : "";
    return showConfirmDialog("Remove this sample?", `${note}It cannot be undone.`, "Remove", async () => {
      await sendRequest("DELETE", getPath(person.id));
      if (isOnlySample) clearUndoHistory();
    }).then(refreshIfChanged);
  }

  return createElement("div.card.sample", {},
    cropPath ? createLazyImage(cropPath, `Sample from ${source}`) : createElement("div.blank", {}, createIcon("people")),
    createVideoBadge(sample),
    createElement("small.muted.name", { title: sample.file }, formatFileName(sample) || source),
    createElement("div.actions", {}, createElement("button.quiet", { onclick: showMoveDialog }, "Someone else"), createIconButton("close", "Remove this sample", showRemoveDialog)));
}
