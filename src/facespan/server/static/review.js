// The review view: uncertain matches, clusters, unknown faces and ignored faces.

import { getJson } from "./api.js";
import { createClusterList } from "./cluster-list.js";
import { createElement, createEmptyState, createHeading, createTabs } from "./dom.js";
import { createDownloadButton } from "./downloads.js";
import { createFaceSearch, FaceGrid } from "./face-grid.js";
import { formatEvidence } from "./format.js";
import { createLazyImage, fetchPortrait } from "./images.js";
import { formatCloseCall, listCloseCallNames, TOP_K } from "./likely-people.js";
import { findPersonByName, loadPeople } from "./people-store.js";
import { buildLink, createFilterBar, getFilters } from "./search-results.js";

const createClustersLink = () => createElement("a.button.primary", { href: "#review/clusters" }, "Name the clusters");

const TABS = new Map(Object.entries({
  uncertain: {
    label: "Uncertain",
    subtitle: "Choose the person for each face. The answers that settle the most faces come first.",
    query: { limit: 1000 }, resultsPath: "uncertain",
    create: (query) => createReviewQueue(query, createEmptyState("check", "No uncertain matches", "No face has a score near its threshold.", createClustersLink())),
  },
  clusters: {
    label: "Clusters",
    subtitle: "Each cluster seems to be one person. Select the faces that do not belong, type a name and press Enter.",
    create: createClusterList,
  },
  unknown: {
    label: "Unknown",
    subtitle: "These faces have no name.",
    query: { unknown: true },
    create: (query) => new FaceGrid({
      fetchPage: createFaceSearch({ ...query, top_k: TOP_K }), actionNames: ["rename", "ignore", "clear"], includesFace: (face) => !face.name && !face.ignored,
      emptyState: createEmptyState("check", "No unknown faces", "Every face is named or ignored."),
    }),
  },
  ignored: {
    label: "Ignored",
    subtitle: "These faces are left out of searches and clusters. A restored face keeps its other labels.",
    query: { ignored: true },
    create: createIgnoredGrid,
  },
}));

async function hasAnyFace() {
  const hasFace = async (query) => (await createFaceSearch({ ...query, uploads: true })(null, 1)).faces.length > 0;
  return (await hasFace({})) || hasFace({ ignored: true });
}

const createFirstSteps = () => createEmptyState("review", "No faces to review yet",
  ["Add your photos and videos under ", createElement("a", { href: "#directories" }, "Directories"), ", or run ", createElement("code", {}, "facespan index DIRECTORY"), " and reload this page. To try a few files, upload them."],
  createElement("a.button.primary", { href: "#identify" }, "Upload files"));

export async function renderReviewView(tabName) {
  if (!(await hasAnyFace())) return { nodes: [createHeading("Review", "Name the people in your collection, and correct their matches."), createFirstSteps()] };
  // No match is uncertain before a person is enrolled.
  const tab = TABS.get(tabName) ?? TABS.get((await loadPeople()).length ? "uncertain" : "clusters");
  const query = { ...tab.query, ...getFilters(), uploads: true };
  const content = tab.create(query);
  await content.refresh();
  return {
    refresh: () => content.refresh(),
    focus: () => content.focus(),
    nodes: [
      createHeading("Review", tab.subtitle, content.headingAction ?? createDownloadButton(tab.resultsPath ?? "faces", query, "faces")),
      createTabs("Review", [...TABS].map(([name, other]) => [buildLink(`review/${name}`), other.label, other === tab])),
      tab.query && createFilterBar(), content.node,
    ],
  };
}

/** The server lists faces by file, so all are loaded. Large clusters come first, and single faces last. */
async function fetchGroupedFaces(query) {
  const facesById = new Map();
  let cursor = null;
  do {
    const page = await createFaceSearch(query)(cursor, 1000);
    for (const face of page.faces) facesById.set(face.face_id, face);
    ({ cursor } = page);
  } while (cursor);
  const groups = Map.groupBy(facesById.values(), (face) => face.cluster ?? face).values();
  return [...groups].sort((a, b) => b.length - a.length).flatMap((faces) => faces.map((face) => ({ ...face, group: faces.length > 1 ? face.cluster : undefined })));
}

/** Each dismissed cluster stays together. */
function createIgnoredGrid(query) {
  let faces;
  async function fetchPage(offset, limit) {
    if (!offset) faces = await fetchGroupedFaces(query);
    const lastGroup = faces[offset + limit - 1]?.group;
    const end = lastGroup ? faces.findLastIndex((face) => face.group === lastGroup) + 1 : offset + limit; // a page ends with a whole cluster
    return { faces: faces.slice(offset, end), cursor: end < faces.length ? end : null };
  }
  return new FaceGrid({
    fetchPage, actionNames: ["rename", "restore"], isGrouped: true, includesFace: (face) => face.ignored,
    getTitle: ({ group }) => (group ? `Cluster ${group}` : "Ignored"),
    emptyState: createEmptyState("ignore", "No ignored faces", "Faces that you ignore are listed here."),
  });
}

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

/** The queue is loaded again after each answer. */
function createReviewQueue(query, emptyState) {
  return new FaceGrid({
    fetchPage: (_, limit) => fetchUncertainFaces(query, limit), actionNames: ["confirm", "reject", "rename", "ignore"], selectsOnClick: true, isQueue: true,
    createPortrait: createPortraitFactory(), includesFace: () => false, getDetail: formatEvidence, emptyState,
    getTitle: (face) => formatCloseCall(face) ?? `${face.candidate}?`,
  });
}
