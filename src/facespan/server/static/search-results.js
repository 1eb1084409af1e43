// The parts that every search has: its filters, its grid of faces and its downloads.

import { createDownloadButton } from "./downloads.js";
import { createFaceSearch, FaceGrid } from "./face-grid.js";
import { createOriginalsButton } from "./file-downloads.js";
import { createFilterBar, getFilters } from "./search-filters.js";

/** Searches for `query` within the current filters. `options` are those of FaceGrid, and `mapFaces` can change each page. */
export async function createSearchResults(query, fileStem, { mapFaces = (faces) => faces, ...options }) {
  const filteredQuery = { ...query, ...getFilters() };
  const searchFaces = createFaceSearch(filteredQuery);
  const grid = new FaceGrid({ ...options, fetchPage: (...parameters) => searchFaces(...parameters).then((page) => ({ ...page, faces: mapFaces(page.faces) })) });
  await grid.refresh();
  return {
    refresh: () => grid.refresh(),
    downloadButtons: [createOriginalsButton(filteredQuery), createDownloadButton("faces", filteredQuery, fileStem)],
    nodes: [createFilterBar(query), grid.node],
  };
}
