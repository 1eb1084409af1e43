// The review view: uncertain matches, clusters, unknown faces and ignored faces.

import { createClusterList } from "./cluster-list.js";
import { createElement, createEmptyState, createHeading } from "./dom.js";
import { createDownloadButton } from "./downloads.js";
import { createFaceSearch, FaceGrid } from "./face-grid.js";
import { createIgnoredGrid } from "./ignored-faces.js";
import { TOP_K } from "./likely-people.js";
import { loadPeople } from "./people-store.js";
import { createReviewQueue } from "./review-queue.js";
import { buildLink, createFilterBar, getFilters } from "./search-filters.js";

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
  const links = [...TABS].map(([name, other]) => createElement("a", { href: buildLink(`review/${name}`), "aria-current": other === tab && "page" }, other.label));
  return {
    refresh: () => content.refresh(),
    focus: () => content.focus(),
    nodes: [
      createHeading("Review", tab.subtitle, content.headingAction ?? createDownloadButton(tab.resultsPath ?? "faces", query, "faces")),
      createElement("nav.tabs", { "aria-label": "Review" }, links),
      tab.query && createFilterBar(), content.node,
    ],
  };
}
