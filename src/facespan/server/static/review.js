// The review view: uncertain matches, clusters, unknown faces and ignored faces.

import { getJson } from "./api.js";
import { createClusterList } from "./cluster-list.js";
import { createElement, createEmptyState, createHeading } from "./dom.js";
import { createDownloadButton } from "./downloads.js";
import { createFaceSearch, FaceGrid } from "./face-grid.js";
import { formatEvidence } from "./format.js";
import { createFaceImage, createLazyImage, fetchPortrait } from "./images.js";
import { findPersonByName, loadPeople } from "./people-store.js";

const createClustersLink = () => createElement("a.button.primary", { href: "#review/clusters" }, "Name the clusters");

async function fetchUncertainFaces(_, limit) {
  const [faces] = await Promise.all([getJson("faces/uncertain", { uploads: true, limit }), loadPeople()]);
  return { faces: faces.map((face) => ({ ...face, candidate: face.source === "xmp" ? face.nearest : face.name ?? face.nearest })), cursor: null };
}

/** Returns a function that creates a face's image, with an inset of the person proposed for it. */
function createComparisonFactory() {
  const portraitsByName = new Map();
  return ({ face_id: faceId, candidate }) => {
    if (!findPersonByName(candidate)) return createFaceImage(faceId); // a tag can name a new person
    const portrait = createLazyImage(() => {
      if (!portraitsByName.has(candidate)) portraitsByName.set(candidate, fetchPortrait(findPersonByName(candidate).id));
      return portraitsByName.get(candidate);
    });
    portrait.className = "reference";
    return [createFaceImage(faceId), portrait];
  };
}

const TABS = new Map(Object.entries({
  uncertain: {
    label: "Uncertain",
    subtitle: "Doubtful photo tags and the closest decisions come first. Does each face show the proposed person?",
    create: () => new FaceGrid({
      fetchPage: fetchUncertainFaces, actionNames: ["confirm", "reject", "rename", "ignore"], selectsOnClick: true,
      createImage: createComparisonFactory(), includesFace: () => false, getTitle: (face) => `${face.candidate}?`, getDetail: formatEvidence,
      emptyState: createEmptyState("check", "No uncertain matches", "No face has a score near its threshold.", createClustersLink()),
    }),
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
    create: () => new FaceGrid({
      fetchPage: createFaceSearch({ unknown: true }), actionNames: ["rename", "ignore", "clear"], includesFace: (face) => !face.name && !face.ignored,
      emptyState: createEmptyState("check", "No unknown faces", "Every face is named or ignored."),
    }),
  },
  ignored: {
    label: "Ignored",
    subtitle: "These faces are left out of searches and clusters. A restored face keeps its other labels.",
    query: { ignored: true },
    create: () => new FaceGrid({
      fetchPage: createFaceSearch({ ignored: true }), actionNames: ["rename", "restore"], includesFace: (face) => face.ignored, getTitle: () => "Ignored",
      emptyState: createEmptyState("ignore", "No ignored faces", "Faces that you ignore are listed here."),
    }),
  },
}));

async function hasAnyFace() {
  const hasFace = async (query) => (await createFaceSearch(query)(null, 1)).faces.length > 0;
  return (await hasFace({})) || hasFace({ ignored: true });
}

const createFirstSteps = () => createEmptyState("review", "No faces to review yet",
  ["To add your photos and videos, run ", createElement("code", {}, "facespan index DIRECTORY"), " on this gallery, then reload this page. To try a few files, upload them."],
  createElement("a.button.primary", { href: "#identify" }, "Upload files"));

export async function renderReviewView(tabName) {
  if (!(await hasAnyFace())) return { nodes: [createHeading("Review", "Name the people in your collection, and correct their matches."), createFirstSteps()] };
  // No match is uncertain before a person is enrolled.
  const tab = TABS.get(tabName) ?? TABS.get((await loadPeople()).length ? "uncertain" : "clusters");
  const content = tab.create();
  await content.refresh();
  const links = [...TABS].map(([name, other]) => createElement("a", { href: `#review/${name}`, "aria-current": other === tab && "page" }, other.label));
  return {
    refresh: () => content.refresh(),
    focus: () => content.focus(),
    nodes: [
      createHeading("Review", tab.subtitle, content.headingAction ?? createDownloadButton("faces", { ...tab.query, uploads: true }, "faces")),
      createElement("nav.tabs", { "aria-label": "Review" }, links),
      content.node,
    ],
  };
}
