// The parts that every search has: its grid of faces, its downloads and its filters.
// The filters are the query of the URL fragment, so Back and reload keep them.

import { buildPath, getJson } from "./api.js";
import { createAlert, createElement, setChildren } from "./dom.js";
import { createDownloadButton, createOriginalsButton } from "./downloads.js";
import { createFaceSearch, FaceGrid } from "./face-grid.js";
import { formatCount, formatSentence } from "./format.js";
import { loadPeople } from "./people-store.js";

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

const FILTER_NAMES = ["since", "until", "undated", "directory"];
const ABSOLUTE_PATH_PATTERN = /^([A-Za-z]:)?[\\/]/;
const RECOUNT_DELAY_MILLISECONDS = 1000;
let [recountYears, timer] = [null, null];

addEventListener("gallerychange", () => {
  clearTimeout(timer);
  timer = setTimeout(() => recountYears?.(), RECOUNT_DELAY_MILLISECONDS);
});

const selectFilters = (entries) => Object.fromEntries([...entries].filter(([name, value]) => FILTER_NAMES.includes(name) && value));
export const getFilters = () => selectFilters(new URLSearchParams(location.hash.split("?")[1]));
export const hasFilters = () => Object.keys(getFilters()).length > 0;

/** Returns the link to `route`, by default the current one, with `filters`. */
export const buildLink = (route = location.hash.slice(1).split("?")[0], filters = getFilters()) => `#${buildPath(route, filters)}`;

/** With the `query` of a search, its files are counted by year. */
export function createFilterBar(query) {
  const filters = getFilters();
  const [errorElement, directoryList] = [createAlert(), createElement("datalist", { id: "directories" })];
  const createField = (label, name, attributes) => createElement("label", {}, label, createElement("input", { name, value: filters[name], autocomplete: "off", ...attributes }));

  async function loadDirectories() {
    if (directoryList.children.length) return;
    const { directories } = await getJson("faces/summary");
    setChildren(directoryList, directories.map(({ path }) => createElement("option", { value: path })));
  }

  /** Returns the path of the one indexed directory that ends with `relativePath`, because the server matches only absolute paths. */
  async function resolveDirectory(relativePath) {
    await loadDirectories();
    const normalizePath = (path) => path.normalize().toLowerCase().replaceAll("\\", "/").replace(/\/+$/, "");
    const paths = [...directoryList.children].flatMap(({ value }) => value.split(/(?=[\\/])/).map((_, index, parts) => parts.slice(0, index + 1).join("")));
    const matches = [...new Set(paths)].filter((path) => normalizePath(path).endsWith(`/${normalizePath(relativePath)}`));
    if (matches.length === 1) return matches[0];
    throw new Error(`${formatCount(matches.length, "listed directory is", "listed directories are")} named "${relativePath}"; choose one from the list, or type its absolute path`);
  }

  async function onsubmit(event) {
    event.preventDefault();
    const next = selectFilters([...new FormData(event.target)].map(([name, value]) => [name, value.trim()]));
    if (filters.undated && !next.since && !next.until) next.undated = true;
    try {
      if (next.directory && !ABSOLUTE_PATH_PATTERN.test(next.directory)) next.directory = await resolveDirectory(next.directory);
      await getJson("kept", { ...next, limit: 1 }); // the server validates the dates while the form still has them
      setChildren(errorElement);
      location.hash = buildLink(undefined, next);
    } catch (error) {
      setChildren(errorElement, formatSentence(error.message));
    }
  }

  return createElement("div.filters", { role: "search" }, query && createYearLinks(query, filters),
    createElement("details", { open: hasFilters() || location.hash === "#search" },
      createElement("summary", {}, "Filter by date or directory"),
      createElement("form", { onsubmit },
        createField("Since", "since", { placeholder: "YYYY-MM-DD" }), createField("Until", "until", { placeholder: "YYYY-MM-DD" }),
        createField("Directory", "directory", { list: "directories", placeholder: "All directories", onfocus: loadDirectories }),
        createElement("button", { type: "submit" }, "Filter"), hasFilters() && createElement("a.button.quiet", { href: buildLink(undefined, {}) }, "Reset"))),
    directoryList, errorElement);
}

/** The counts take longer than the first page of a search, so they follow it. */
function createYearLinks(query, { since, until, undated, directory }) {
  const node = createElement("nav.years", { "aria-label": "Years" });
  const route = buildLink(undefined, {}).slice(1);
  const createLink = (label, fileCount, dates, isCurrent) => createElement("a",
    { href: buildLink(route, { ...dates, directory }), "aria-current": isCurrent && "true", "aria-label": `${label}, ${formatCount(fileCount, "file")}` },
    label, createElement("small", {}, fileCount.toLocaleString()));

  async function countYears() {
    const { files, years } = await getJson("faces/summary", { ...query, directory });
    setChildren(node, files > 0 && createLink("All years", files, {}, !since && !until && !undated), years.map(({ year, files: count }) => {
      const text = String(year).padStart(4, "0");
      return year === null ? createLink("No date", count, { undated: true }, Boolean(undated)) : createLink(text, count, { since: text, until: text }, since === text && until === text);
    }));
    node.scrollLeft = node.querySelector("[aria-current]")?.offsetLeft - node.offsetWidth / 3;
  }

  recountYears = async () => {
    const personIds = node.isConnected && new Set((await loadPeople()).map(({ id }) => id)); // the change may have removed a person
    if (personIds && [query.person ?? []].flat().every((id) => personIds.has(id))) countYears();
  };
  countYears();
  return node;
}
