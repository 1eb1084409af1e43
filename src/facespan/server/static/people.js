// The people view.

import { createElement, createEmptyState, createHeading, paginateList, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { createLazyImage, fetchPortrait } from "./images.js";
import { loadPeople } from "./people-store.js";
import { renderPersonView, renderTogetherView } from "./person.js";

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
