// The list of clusters. An update keeps each card, so marks, text and focus survive it.
// Clusters of one face come last, and are collapsed unless there are no others.

import { buildPath, fetchResponse, sendRequest } from "./api.js";
import { hasPendingChanges, waitForChanges } from "./changes.js";
import { ClusterCard } from "./cluster-card.js";
import { clamp, countGridColumns, createElement, createEmptyState, setChildren, syncChildren } from "./dom.js";
import { formatCount, formatList } from "./format.js";

const PAGE_SIZE = 12;
const FIRST_ROW_SIZE = 3; // the largest clusters take longest to load, so these are shown first
const REFRESH_DELAY_MILLISECONDS = 250;
let needsFullUpdate = false; // a change outside this list can leave old faces without a cluster
addEventListener("gallerychange", () => (needsFullUpdate ||= !document.querySelector(".clusters")));

const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

export function createClusterList() {
  const list = createElement("div.clusters", { onkeydown: handlePageKey, onfocusin: ({ target }) => isNearEnd(target) && loadNextPage() });
  const moreButton = createElement("button.more", { onclick: loadNextPage }, "Show more");
  const singlesButton = createElement("button.more", { onclick: toggleSingles });
  const status = createElement("span.muted");
  const emptyState = createEmptyState("check", "No clusters", "Unknown faces from the collection and from uploads are listed here.",
    createElement("a.button.primary", { href: "#identify" }, "Add photos or videos"));
  const keyHint = createElement("span.muted.hint", {}, "Tab: next cluster. Page Down: next row. Shift+Enter: accept the suggestion. Alt+I: ignore.");
  let cards = new Map(); // by cluster id
  let [limit, totalCount, version, timer, isLoading, isUpdating, hasLoaded] = [PAGE_SIZE, 0, 0, null, false, false, false];
  let [singleCount, isExpanded, isStale] = [0, false, false]; // stale: the cards await a reload, which can add more

  // A cluster that the server counts as larger is listed with one face if the others match a person.
  const hasOnlySingles = () => limit >= totalCount - singleCount && [...cards.values()].every((card) => card.isSingle);
  const showsSingles = () => isExpanded || hasOnlySingles();
  const hasNextPage = () => limit < totalCount - (showsSingles() ? 0 : singleCount);
  const listInputs = () => [...list.querySelectorAll(".cluster:not([aria-busy]) input")];
  const isNearEnd = (input) => listInputs().slice(-3).includes(input);

  async function fetchClusters(query) {
    const { body, getHeader } = await fetchResponse("GET", buildPath("clusters", query));
    totalCount = Number(getHeader("X-Total-Count"));
    singleCount = Number(getHeader("X-Single-Count"));
    return body;
  }

  function getUpdatedCard(cluster) {
    const card = cards.get(cluster.id) ?? new ClusterCard(cardCallbacks);
    card.update(cluster);
    return [cluster.id, card];
  }

  function render() {
    const [allCards, isShown] = [[...cards.values()], showsSingles()];
    const [singles, others] = [true, false].map((isSingle) => allCards.filter((card) => card.isSingle === isSingle));
    const collapsedCount = singles.length + Math.max(Math.min(singleCount, totalCount - limit), 0);
    syncChildren(list, [...others, ...singles.filter((card) => isShown || card.isInUse)].map((card) => card.node));
    moreButton.hidden = !hasNextPage();
    singlesButton.hidden = !collapsedCount || hasOnlySingles() || (!isExpanded && hasNextPage());
    singlesButton.ariaExpanded = String(isExpanded);
    singlesButton.textContent = `${isExpanded ? "Hide" : "Show"} ${formatCount(collapsedCount, "single face")}`;
    emptyState.hidden = cards.size > 0 || isUpdating || isStale || limit < totalCount;
    keyHint.hidden = !cards.size;
    const counts = [[others.length + Math.max(totalCount - singleCount - limit, 0), "cluster"], [collapsedCount, "single face"]];
    setChildren(status, isUpdating ? "Looking for new clusters…" : formatList(counts.filter(([count]) => count).map((each) => formatCount(...each))));
  }

  async function toggleSingles() {
    isExpanded = !isExpanded;
    render();
    if (!isExpanded) return singlesButton.scrollIntoView({ block: "nearest" });
    const findFirstSingle = () => [...cards.values()].find((card) => card.isSingle);
    if (!findFirstSingle()) await loadNextPage();
    if (!isTouchScreen()) findFirstSingle()?.node.querySelector("input").focus();
  }

  async function reloadCards(count = limit) {
    const startVersion = ++version;
    await waitForChanges();
    const clusters = await fetchClusters({ limit: count });
    if (startVersion !== version) return;
    if (hasPendingChanges()) return scheduleReload();
    // An undo can return the faces of a card to another cluster.
    const listedIds = new Set(clusters.flatMap(({ faces }) => faces.map((face) => face.id)));
    const keptCards = [...cards].filter(([, card]) => card.isInUse && !card.faceIds.some((id) => listedIds.has(id)));
    cards = new Map([...clusters.map(getUpdatedCard), ...keptCards]);
    isStale = false;
    render();
  }

  function scheduleReload() {
    clearTimeout(timer);
    version += 1;
    timer = setTimeout(() => list.isConnected && reloadCards().then(restoreFocus), REFRESH_DELAY_MILLISECONDS);
  }

  async function loadNextPage() {
    if (isLoading || !hasNextPage()) return;
    isLoading = true;
    try {
      // Each labeled cluster shifts the offsets, so the request overlaps the loaded cards.
      const [loadedIds, offset] = [new Set(cards.keys()), Math.max(Math.min(cards.size, limit) - PAGE_SIZE, 0)];
      const clusters = await fetchClusters({ limit: limit + PAGE_SIZE - offset, offset });
      cards = new Map([...cards, ...clusters.filter(({ id }) => !loadedIds.has(id)).map(getUpdatedCard)]);
      limit += PAGE_SIZE;
      render();
      if (timer) scheduleReload(); // a reload in progress has the old limit
      restoreFocus();
    } finally {
      isLoading = false;
    }
  }

  /** The stored clusters are shown at once, and new faces join them in the background. */
  async function updateClusters(isFull) {
    if (isUpdating) return;
    [isUpdating, needsFullUpdate] = [true, false];
    render();
    try {
      await sendRequest("POST", buildPath("clusters/update", { quick: !isFull }));
      await reloadCards(); // the update is also skipped if another view has just performed it
    } finally {
      isUpdating = false;
      render();
    }
    if (document.activeElement.matches("body, h1")) focusFirstInput();
  }

  const focusFirstInput = () => isTouchScreen() || listInputs()[0]?.focus({ preventScroll: true });
  const restoreFocus = () => document.activeElement === document.body && focusFirstInput(); // after every card was labeled

  const cardCallbacks = {
    /** The focus moves before the request, so that typing can continue without a pause. */
    onSubmit(card, input) {
      const inputs = listInputs();
      const index = inputs.indexOf(input);
      if (card.node.contains(document.activeElement)) (inputs[index + 1] ?? inputs[index - 1])?.focus();
    },
    onLabeled(clusterId) {
      cards.delete(clusterId);
      isStale = true;
      render();
      restoreFocus();
      scheduleReload();
    },
  };

  function handlePageKey(event) {
    const direction = { PageDown: 1, PageUp: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const inputs = listInputs();
    const index = inputs.indexOf(event.target.closest(".cluster").querySelector("input")) + direction * countGridColumns(list);
    inputs[clamp(index, 0, inputs.length - 1)]?.focus();
  }

  return {
    node: createElement("section", {}, createElement("p.caption", {}, status, keyHint), list, moreButton, singlesButton, emptyState),
    headingAction: createElement("button", { onclick: () => updateClusters(true) }, "Update clusters"),
    focus: focusFirstInput,
    async refresh() {
      if (hasLoaded) return reloadCards().then(restoreFocus);
      hasLoaded = true;
      await reloadCards(FIRST_ROW_SIZE);
      emptyState.hidden = true; // the update has not run yet
      reloadCards().then(() => updateClusters(needsFullUpdate));
    },
  };
}
