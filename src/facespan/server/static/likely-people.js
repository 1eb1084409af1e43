// The people whom a face may show, from the `candidates` of its result.

export const CHOICE_KEYS = ["1", "2", "3"];
export const TOP_K = CHOICE_KEYS.length;
const MIN_THRESHOLD_FRACTION = 0.75; // where the uncertain range starts; a lower candidate is rarely right

/** Returns the two names of a close call, or none once a label has decided. */
export function listCloseCallNames({ close_call: isCloseCall, source, candidates }) {
  return isCloseCall && candidates && !source ? candidates.slice(0, 2).map(({ name }) => name) : [];
}

/** Returns "Ada or Eve?" for a close call, and otherwise null. */
export function formatCloseCall(face) {
  const names = listCloseCallNames(face);
  return names.length ? `${names.join(" or ")}?` : null;
}

/** Returns the plausible names that were not rejected, starting with the face's `candidate`. */
export function listLikelyNames(face) {
  // A doubtful tag has no threshold, but its face may have a name from its score.
  const plausible = (face.candidates ?? []).filter(({ score }) => face.threshold !== null && score >= MIN_THRESHOLD_FRACTION * face.threshold);
  const names = new Set([face.candidate, ...listCloseCallNames(face), face.name, ...plausible.map(({ name }) => name)]);
  return [...names].filter((name) => name && !face.labels.rejected.includes(name)).slice(0, CHOICE_KEYS.length);
}
