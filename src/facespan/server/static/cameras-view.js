// The cameras view: each camera's state and recent sightings, and attendance.

import { API_URL, buildPath, fetchBlob, getJson } from "./api.js";
import { commitLabels, requestRefresh } from "./changes.js";
import { createElement, createEmptyState, createHeading, createIcon, paginateList, setChildren, syncChildren } from "./dom.js";
import { saveBlob } from "./downloads.js";
import { askForName } from "./face-actions.js";
import { formatCount, formatSentence } from "./format.js";
import { createFaceImage } from "./images.js";
import { sleep } from "./tasks.js";
import { openViewer } from "./viewer.js";

const STATE_LABELS = { connecting: "Connecting", online: "Online", offline: "Offline" };
const [RETRY_MILLISECONDS, MIN_REFRESH_MILLISECONDS] = [2000, 300];

const formatClock = (timestamp) => timestamp.slice(11, 19); // the server's time zone, like the days of attendance
const getToday = () => new Date().toLocaleDateString("sv"); // this locale has the form YYYY-MM-DD
const formatMoment = (timestamp) => `${timestamp.startsWith(getToday()) ? "" : `${timestamp.slice(0, 10)} `}${formatClock(timestamp)}`;

/** Calls `onChange` for each part of the event stream until `signal` aborts. EventSource cannot send the token. */
async function followEvents(signal, onChange, onDisconnect) {
  while (!signal.aborted) {
    try {
      const response = await fetch(new URL("events", API_URL), { headers: { Authorization: `Bearer ${sessionStorage.token}` }, signal });
      const reader = response.body.getReader();
      while (!(await reader.read()).done) {
        await onChange();
        await sleep(MIN_REFRESH_MILLISECONDS);
      }
    } catch {} // any failure is retried
    onDisconnect();
    await sleep(RETRY_MILLISECONDS);
  }
}

const nameVisitor = (faceId) => askForName({
  image: createFaceImage(faceId),
  onConfirm: (name) => commitLabels(() => `Named 1 face as ${name}`, [["labels", { name, faces: [faceId] }]]).then(requestRefresh),
});

function createSightingItem({ camera, name, person_id: personId, face_id: faceId, timestamp, duration }) {
  const time = formatMoment(timestamp);
  const openFrame = () => openViewer([{ face_id: faceId, file: camera }], faceId);
  return createElement("li", {},
    faceId ? createElement("button.open-frame", { "aria-label": `Open the frame at ${time}`, title: "Open the frame", onclick: openFrame }, createFaceImage(faceId)) : createIcon("people"),
    createElement("div", {},
      name ? createElement("a.name", { href: `#people/${personId}`, title: name }, name) : createElement("span.name", {}, "Unknown"),
      createElement("small.muted", {}, `${time}, for ${Math.ceil(duration).toLocaleString()} s`)),
    faceId && createElement(name ? "button.quiet" : "button", { "aria-label": `${name ? "Change the name of" : "Name"} the face at ${time}`, onclick: () => nameVisitor(faceId) }, name ? "Change" : "Name"));
}

/** Returns the card, whose `update` keeps the nodes of unchanged sightings, with their images and focus. */
function createCameraCard(name) {
  const [badge, detail, list] = [createElement("span.state", { role: "status" }), createElement("small.muted"), createElement("ul")];
  let itemsByKey = new Map();
  function update({ state, since, error, keep_days: keepDays, sightings }) {
    if (badge.dataset.state !== state) [badge.dataset.state, badge.textContent] = [state, STATE_LABELS[state]];
    const retention = keepDays ? `faces are stored for ${formatCount(keepDays, "day")}` : "no faces are stored";
    detail.textContent = [since && `since ${formatMoment(since)}`, error, retention, !sightings.length && "nobody was seen recently"].filter(Boolean).map(formatSentence).join(" ");
    const keys = sightings.map((each) => JSON.stringify([each.id, each.name, each.face_id]));
    itemsByKey = new Map(keys.map((key, index) => [key, itemsByKey.get(key) ?? createSightingItem(sightings[index])]));
    syncChildren(list, [...itemsByKey.values()]);
  }
  return { node: createElement("section.card.live-camera", { "aria-label": name }, createElement("header", {}, createElement("h2.name", {}, name), badge), detail, list), update };
}

function createAttendanceSection() {
  const [since, until] = [getToday(), ""].map((value) => createElement("input", { type: "date", value, max: "9999-12-31", onchange: update }));
  const [body, footer] = [createElement("tbody"), createElement("div")];
  const getQuery = () => ({ since: since.value || null, until: until.value || null });
  const createRow = (row) => createElement("tr", {}, [row.day, row.name, formatClock(row.first), formatClock(row.last)].map((text) => createElement("td", {}, createElement("bdi", {}, text))));
  let [requestCount, renderedText] = [0, null];
  async function update() {
    const [requestId, rows] = [++requestCount, await getJson("attendance", getQuery())];
    if (requestId !== requestCount || renderedText === (renderedText = JSON.stringify(rows))) return;
    setChildren(footer, paginateList(body, rows, 200, createRow), !rows.length && createElement("p.muted", {}, "No enrolled person was seen on these days."));
  }
  const download = async () => saveBlob(await fetchBlob(buildPath("attendance", { ...getQuery(), format: "csv" })), "attendance.csv");
  const header = createElement("tr", {}, ["Day", "Name", "First", "Last"].map((text) => createElement("th", { scope: "col" }, text)));
  const node = createElement("section.card.attendance", { "aria-label": "Attendance" },
    createElement("header", {}, createElement("h2", {}, "Attendance"), createElement("label", {}, "From", since), createElement("label", {}, "To", until),
      createElement("button", { onclick: download }, createIcon("download"), "Download CSV")),
    createElement("table", {}, createElement("thead", {}, header), body), footer);
  return { node, update };
}

export async function renderCamerasView() {
  const [grid, attendance, cards, controller] = [createElement("div.live-cameras"), createAttendanceSection(), new Map(), new AbortController()];
  const warning = createElement("p.warning", { role: "alert", hidden: true }, "The server is not responding, so these states may be out of date.");
  async function refresh() {
    const [cameras] = await Promise.all([getJson("cameras"), attendance.update()]);
    for (const camera of cameras) {
      if (!cards.has(camera.name)) cards.set(camera.name, createCameraCard(camera.name));
      cards.get(camera.name).update(camera);
    }
    syncChildren(grid, cameras.map(({ name }) => cards.get(name).node));
    warning.hidden = true;
  }
  await refresh();
  const emptyState = !cards.size && createEmptyState("camera", "No cameras are configured", "List them in a TOML file, and start the service with --cameras FILE.");
  return {
    nodes: [createHeading("Cameras", "Each camera's state and recent sightings, as they happen."), warning, emptyState, grid, attendance.node],
    // A view that is replaced before it is shown is never closed, so the stream starts only here.
    focus: () => cards.size && followEvents(controller.signal, refresh, () => (warning.hidden = false)),
    refresh,
    close: () => controller.abort(),
  };
}
