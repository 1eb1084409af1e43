// Images that need the token, which an <img> cannot send.

import { fetchBlob, getJson } from "./api.js";
import { createElement, createIcon, runWhenVisible } from "./dom.js";
import { formatFaceTime } from "./format.js";
import { createTaskQueue } from "./tasks.js";

// Browsers open six connections to a host. The others stay free for the user's actions.
const enqueueDownload = createTaskQueue(4);

export function setImageBlob(image, blob) {
  image.addEventListener("load", () => URL.revokeObjectURL(image.src), { once: true });
  image.src = URL.createObjectURL(blob);
}

/** `source` is a path, or a function that resolves to a blob. A failure leaves a placeholder. */
export function createLazyImage(source, alt = "") {
  const image = createElement("img", { alt: "", draggable: "false" });
  return runWhenVisible(image, () => enqueueDownload(async () => {
    if (!image.isConnected) return;
    try {
      setImageBlob(image, await (typeof source === "function" ? source() : fetchBlob(source)));
      image.alt = alt;
    } catch (error) {
      image.title = error.message;
    }
  }));
}

export const createFaceImage = (faceId) => createLazyImage(`faces/${faceId}/crop`);

/** Marks the image of a video frame, and shows its time. */
export const createVideoBadge = (face) => face.time != null && createElement("div.video-badge", {}, createIcon(face.is_live ? "camera" : "play"), formatFaceTime(face));

/** A person who was named only on low-quality faces has no sample. */
export async function fetchPortrait(personId) {
  const samples = await getJson(`people/${personId}/samples`);
  const sample = samples.find((candidate) => candidate.has_crop);
  if (sample) return fetchBlob(`samples/${sample.id}/crop`);
  const [face] = samples.length ? [] : (await getJson("faces", { person: personId, uploads: true, limit: 1 })).faces;
  if (!face) throw new Error("No face crop is stored");
  return fetchBlob(`faces/${face.face_id}/crop`);
}
