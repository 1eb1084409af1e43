// Text formatting.

export const formatCount = (count, singular, plural = `${singular}s`) => `${count.toLocaleString()} ${count === 1 ? singular : plural}`;
export const formatSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
export const formatList = (items) => new Intl.ListFormat("en").format(items);
export const getBaseName = (file) => (file ?? "").split(/[\\/]/).pop();
export const formatProgress = (label, fraction) => (fraction ? `${label}, ${Math.floor(100 * fraction)}%` : label);
export const formatJobProgress = (label, { state, progress }) => (state === "queued" ? "Waiting" : formatProgress(label, progress));

export function formatTime(seconds, digits = 0) {
  const rounded = Number(seconds.toFixed(digits));
  const secondsText = (rounded % 60).toFixed(digits).padStart(digits ? 3 + digits : 2, "0");
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${secondsText}` : `${minutes}:${secondsText}`;
}

export function formatDuration(seconds) {
  const [count, unit] = seconds >= 7200 ? [seconds / 3600, "hour"] : [seconds / 60, "minute"];
  return count.toLocaleString("en", { style: "unit", unit, unitDisplay: "long" });
}

/** Formats the wall-clock time of a camera's track, or else the position in the video. */
export const formatFaceTime = (face, digits = 0) => (face.is_live ? face.captured_at.slice(11) : formatTime(face.time, digits));
export const formatFaceSource = (face) => getBaseName(face.file) + (face.time == null ? "" : ` at ${formatFaceTime(face)}`);
export const formatCaptureDate = (face) => face.captured_at?.slice(0, 10) ?? "";
export const formatFileName = ({ file }) => getBaseName(file);

/** Formats the source of a face's name, or its score and threshold. */
export function formatEvidence({ name, source, score, threshold, ignored, close_call: isCloseCall }) {
  if (ignored) return "Ignored";
  if (source === "label") return name ? "Confirmed" : "Match rejected";
  if (source === "xmp") return "Doubtful photo tag";
  if (source === "context") return "From similar photos";
  if (isCloseCall) return "Close call";
  // The results of a job have no `close_call`, and no context.
  if (isCloseCall === false && !name && score !== null && score >= threshold) return "Other photos disagree";
  return score === null ? "" : `Score ${score.toFixed(2).replace("-0.00", "0.00")}, needs ${threshold.toFixed(2)}`;
}
