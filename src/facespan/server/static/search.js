// The search view: all faces, those of an example or of a cluster, and the files in which no face was found.

import { buildPath, createFormData, getJson, sendRequest, waitForJob } from "./api.js";
import { showDialog } from "./dialogs.js";
import { createElement, createEmptyState, createHeading, createIcon, createProgressBar, createTabs } from "./dom.js";
import { formatCaptureDate, formatFileName } from "./format.js";
import { createFaceImage, createLazyImage } from "./images.js";
import { hideNotice, showError, showNotice } from "./notices.js";
import { buildLink, createFilterBar, createSearchResults, getFilters } from "./search-results.js";
import { TileList } from "./tile-list.js";
import { openViewer } from "./viewer.js";

const PAGE_SIZE = 60;

/** `mode` is "like" with the id of a face, "cluster" with that of a cluster, or "faceless". */
export async function renderSearchView(mode, id) {
  const isFaceless = mode === "faceless";
  // The example may be an upload, which is not a result. A cluster can consist of uploads.
  const query = { like: { like: id }, cluster: { cluster: id, uploads: true } }[mode];
  const results = await (isFaceless ? createFacelessList() : createSearchResults(query ?? {}, "faces", {
    actionNames: ["rename", "reject", "ignore"], includesFace: (face) => !face.ignored,
    getDetail: (face) => [formatCaptureDate(face), formatFileName(face)].filter(Boolean).join(", "),
    emptyState: createEmptyState("search", "No faces found", "No indexed file matches this search."),
  }));
  const input = createElement("input.visually-hidden", { type: "file", onchange: () => searchByFiles([...input.files]).finally(() => (input.value = "")) });
  const subtitle = { like: "The faces that seem to show this person.", cluster: `The faces of cluster ${id}.`, faceless: "Open a file to tag a face that was not detected." }[mode];
  const heading = createHeading("Search", subtitle ?? "Find photos by date, by directory or by an example.",
    createElement("label.button", {}, input, createIcon("upload"), "Search by photo"), results.downloadButtons);
  if (mode === "like") heading.prepend(Object.assign(createFaceImage(id), { className: "example" }));
  const tabs = createTabs("Search", [[buildLink("search"), "All faces", !mode], [buildLink("search/faceless"), "No face found", isFaceless]]);
  return { refresh: results.refresh, addFiles: searchByFiles, nodes: [heading, tabs, results.nodes] };
}

/** The example is a temporary upload, so that the search has a face id for its pages and downloads. */
async function searchByFiles([file]) {
  if (!file) return;
  showNotice("example", `Reading ${file.name}`, { action: createProgressBar() });
  try {
    const queued = await sendRequest("POST", "jobs?review=true", { body: createFormData([file]) });
    const job = await waitForJob(queued, `jobs/${queued.id}`);
    if (!job.faces.length) throw new Error(job.error ?? job.sightings[0]?.error ?? `no face was found in ${file.name}`);
    const showResults = (faceId) => (location.hash = buildLink(`search/like/${faceId}`));
    if (job.faces.length === 1) return showResults(job.faces[0]);
    const choices = createElement("div.example-faces", { role: "radiogroup", "aria-labelledby": "question" }, job.faces.map((value, index) =>
      createElement("label", {}, createElement("input.visually-hidden", { type: "radio", name: "face", value, checked: !index, "aria-label": `Face ${index + 1}` }), createFaceImage(value))));
    showDialog("Which face do you look for?", choices, createElement("button.primary", { type: "submit" }, "Search"), () => showResults(choices.querySelector(":checked").value));
  } catch (error) {
    showError(error);
  } finally {
    hideNotice("example");
  }
}

async function createFacelessList() {
  const [filters, files] = [getFilters(), []];
  const list = new TileList({ label: "Files", onOpen: (fileId) => openViewer(files.map(({ id, file, captured_at }) => ({ file_id: id, file, captured_at })), fileId) });
  const moreButton = createElement("button.more", { onclick: loadNextPage }, "Show more");
  list.node.classList.add("large");

  const createFileTile = (file) => TileList.createTile(file.id, formatFileName(file), createLazyImage(buildPath(`kept/${file.id}/image`, { size: 640 })),
    createElement("strong.name", {}, formatFileName(file)), createElement("small.muted", {}, formatCaptureDate(file)));

  async function loadNextPage() {
    const after = files.at(-1)?.id;
    const page = await getJson("kept", { ...filters, faceless: true, limit: PAGE_SIZE, after });
    if (after !== files.at(-1)?.id) return; // another click has added this page
    files.push(...page);
    list.setTiles([...list.tiles, ...page.map(createFileTile)]);
    moreButton.hidden = page.length < PAGE_SIZE;
  }

  await loadNextPage();
  const emptyState = !files.length && createEmptyState("check", "No such files", "A face was found in every file that matches.");
  return { refresh() {}, nodes: [createFilterBar(), list.node, moreButton, emptyState] }; // a tagged file stays, as it may have more faces
}
