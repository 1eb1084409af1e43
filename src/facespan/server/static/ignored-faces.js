// The ignored faces, in which each dismissed cluster stays together.

import { createEmptyState } from "./dom.js";
import { createFaceSearch, FaceGrid } from "./face-grid.js";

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

export function createIgnoredGrid(query) {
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
