// The list of clusters. An update keeps each card, so marks, text and focus survive it.

import { buildPath, fetchResponse, sendRequest } from "./api.js";
import { hasPendingChanges, waitForChanges } from "./changes.js";
import { ClusterCard } from "./cluster-card.js";
import { countGridColumns, createElement, createEmptyState, setChildren, syncChildren } from "./dom.js";
import { formatCount } from "./format.js";

const PAGE_SIZE = 12;
const FIRST_ROW_SIZE = 3; // the largest clusters take longest to load, so these are shown first
const REFRESH_DELAY_MILLISECONDS = 250;
let needsFullUpdate = false; // a change outside this list can leave old faces without a cluster
addEventListener("gallerychange", () => (needsFullUpdate ||= !document.querySelector(".clusters")));

export function createClusterList() {
  const list = createElement("div.clusters", { onkeydown: handlePageKey, onfocusin: ({ target }) => isNearEnd(target) && loadNextPage() });
  const moreButton = createElement("button.more", { onclick: loadNextPage }, "Show more");
  const status = createElement("span.muted");
  const emptyState = createEmptyState("check", "No clusters", "Unknown faces from the collection and from uploads are listed here.",
    createElement("a.button.primary", { href: "#identify" }, "Add photos or videos"));
  const keyHint = createElement("span.muted.hint", {}, "Tab: next cluster. Page Down: next row. Shift+Enter: accept the suggestion. Alt+I: ignore.");
  let cards = new Map(); // by cluster id
  let [limit, totalCount, version, timer, isLoading, isUpdating, hasLoaded] = [PAGE_SIZE, 0, 0, null, false, false, false];

  const listInputs = () => [...list.querySelectorAll(".cluster:not([aria-busy]) input")];
  const isNearEnd = (input) => listInputs().slice(-3).includes(input);

  async function fetchClusters(query) {
    const { body, getHeader } = await fetchResponse("GET", buildPath("clusters", query));
    totalCount = Number(getHeader("X-Total-Count"));
    return body;
  }

  function getUpdatedCard(cluster) {
    const card = cards.get(cluster.id) ?? new ClusterCard(cardCallbacks);
    card.update(cluster);
    return [cluster.id, card];
  }

  function render() {
    syncChildren(list, [...cards.values()].map((card) => card.node));
    moreButton.hidden = limit >= totalCount;
    emptyState.hidden = cards.size > 0 || isUpdating || limit < totalCount;
    keyHint.hidden = !cards.size;
    setChildren(status, isUpdating ? "Looking for new clusters…" : totalCount > 0 && formatCount(totalCount, "cluster"));
  }

  async function reloadCards(count = limit) {
    const startVersion = ++version;
    await waitForChanges();
    const clusters = await fetchClusters({ limit: count });
    if (startVersion !== version) return;
    if (hasPendingChanges()) return scheduleReload();
    cards = new Map([...clusters.map(getUpdatedCard), ...[...cards].filter(([, card]) => card.isInUse)]);
    render();
  }

  function scheduleReload() {
    clearTimeout(timer);
    version += 1;
    timer = setTimeout(() => list.isConnected && reloadCards(), REFRESH_DELAY_MILLISECONDS);
  }

  async function loadNextPage() {
    if (isLoading || cards.size >= totalCount) return;
    isLoading = true;
    try {
      // Each labeled cluster shifts the offsets, so the request overlaps the loaded cards.
      const [loadedIds, offset] = [new Set(cards.keys()), Math.max(cards.size - PAGE_SIZE, 0)];
      const clusters = await fetchClusters({ limit: cards.size - offset + PAGE_SIZE, offset });
      cards = new Map([...cards, ...clusters.filter(({ id }) => !loadedIds.has(id)).map(getUpdatedCard)]);
      limit = Math.max(limit, cards.size);
      render();
      if (timer) scheduleReload(); // a reload in progress has the old limit
      if (document.activeElement === document.body) focusFirstInput(); // every card was labeled meanwhile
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

  const focusFirstInput = () => matchMedia("(pointer: coarse)").matches || listInputs()[0]?.focus({ preventScroll: true });

  const cardCallbacks = {
    /** The focus moves before the request, so that typing can continue without a pause. */
    onSubmit(card, input) {
      const inputs = listInputs();
      const index = inputs.indexOf(input);
      if (card.node.contains(document.activeElement)) (inputs[index + 1] ?? inputs[index - 1])?.focus();
    },
    onLabeled(clusterId) {
      cards.delete(clusterId);
      totalCount -= 1;
      render();
      scheduleReload();
    },
  };

  function handlePageKey(event) {
    const direction = { PageDown: 1, PageUp: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const inputs = listInputs();
    const index = inputs.indexOf(event.target.closest(".cluster").querySelector("input")) + direction * countGridColumns(list);
    inputs[Math.min(Math.max(index, 0), inputs.length - 1)]?.focus();
  }

  return {
    node: createElement("section", {}, createElement("p.caption", {}, status, keyHint), list, moreButton, emptyState),
    headingAction: createElement("button", { onclick: () => updateClusters(true) }, "Update clusters"),
    focus: focusFirstInput,
    async refresh() {
      if (hasLoaded) return reloadCards();
      hasLoaded = true;
      await reloadCards(FIRST_ROW_SIZE);
      reloadCards().then(() => updateClusters(needsFullUpdate));
    },
  };
}
