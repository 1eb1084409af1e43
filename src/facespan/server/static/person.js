// The views of one person, and of several people together.

import { buildPath } from "./api.js";
import { createElement, createEmptyState, createHeading, createIcon } from "./dom.js";
import { createDownloadButton } from "./downloads.js";
import { createFaceSearch, FaceGrid } from "./face-grid.js";
import { formatCount, formatEvidence, formatFaceSource, formatList } from "./format.js";
import { createLazyImage } from "./images.js";
import { loadPeople } from "./people-store.js";
import { showMergeDialog, showRemovePersonDialog, showRenameDialog } from "./person-dialogs.js";
import { createSampleList } from "./samples.js";

const createBackLink = () => createElement("a.back", { href: "#people" }, createIcon("back"), "All people");

export async function renderPersonView(person, tabName, hasOtherPeople) {
  const { id, name } = person;
  const showsSamples = tabName === "samples";
  const grid = !showsSamples && new FaceGrid({
    fetchPage: createFaceSearch({ person: id }), actionNames: ["confirm", "reject", "rename", "ignore"],
    includesFace: (face) => face.name === name, getTitle: formatFaceSource, getDetail: formatEvidence,
    emptyState: createEmptyState("identify", "No photos or videos", "No indexed file or upload shows this person."),
  });
  if (grid) await grid.refresh();

  /** Only the faces are reloaded, unless the person was renamed or no longer exists. */
  async function refresh(renderAgain) {
    const isUnchanged = (await loadPeople()).some((other) => other.id === id && other.name === name);
    return grid && isUnchanged ? grid.refresh() : renderAgain();
  }

  return {
    refresh,
    nodes: [
      createBackLink(),
      createHeading(name, null,
        createDownloadButton("faces", { person: id, uploads: true }, name),
        createElement("a.button", { href: `#enroll/${id}` }, "Add samples"),
        createElement("button", { onclick: () => showRenameDialog(person) }, "Rename"),
        hasOtherPeople && createElement("button", { onclick: () => showMergeDialog(person) }, "Merge"),
        createElement("button.danger", { onclick: () => showRemovePersonDialog(person) }, "Remove")),
      createElement("nav.tabs", { "aria-label": "Person" },
        createElement("a", { href: `#people/${id}`, "aria-current": !showsSamples && "page" }, "Photos and videos"),
        createElement("a", { href: `#people/${id}/samples`, "aria-current": showsSamples && "page" }, "Samples")),
      grid ? grid.node : await createSampleList(person),
    ],
  };
}

export async function renderTogetherView(people) {
  const query = { person: people.map(({ id }) => id) };
  const searchFaces = createFaceSearch(query);
  const grid = new FaceGrid({
    // Each photo or moment is listed once, by the first person's face.
    async fetchPage(cursor, limit) {
      const page = await searchFaces(cursor, limit);
      return { ...page, faces: page.faces.filter((face) => face.person_id === people[0].id) };
    },
    actionNames: [], isLarge: true, getTitle: formatFaceSource, getDetail: () => "",
    createImage: ({ file_id: fileId, time, page }) => createLazyImage(buildPath(`kept/${fileId}/image`, { size: 640, time, page })),
    emptyState: createEmptyState("people", "Never together", "No photo or video shows all of them at the same time."),
  });
  await grid.refresh();
  const title = formatList(people.map(({ name }) => name));
  const subtitle = `Photos and video moments that show these ${formatCount(people.length, "person", "people")} together.`;
  return {
    refresh: () => grid.refresh(),
    nodes: [createBackLink(), createHeading(title, subtitle, createDownloadButton("faces", { ...query, uploads: true }, "together")), grid.node],
  };
}
