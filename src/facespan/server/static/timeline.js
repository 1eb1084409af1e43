// The timeline of a video, with one lane for each person, known or not.

import { clamp, createElement } from "./dom.js";
import { formatTime } from "./format.js";
import { getFaceColor } from "./people-store.js";

const TICK_INTERVALS_SECONDS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];

/** Tracks with the same `personKey` share a lane. The CSS variable `--now` positions the playhead. */
export function createTimeline(tracks, duration, seek) {
  const toFraction = (seconds) => Math.min(seconds / duration, 1);

  function seekToPointer(event) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    seek(duration * clamp((event.clientX - left) / width, 0, 1));
  }

  // The face list has a button for each track, so the segments are not tab stops.
  function createSegment(track) {
    function onclick(event) {
      if (event.currentTarget.offsetWidth > 12) return; // a minimum-width segment exceeds its track
      event.stopPropagation();
      seek(track.time);
    }
    return createElement("span.segment", {
      "--from": toFraction(track.start), "--span": toFraction(track.end) - toFraction(track.start), "--color": getFaceColor(track),
      title: `${formatTime(track.start, 1)} to ${formatTime(track.end, 1)}`, onclick,
    });
  }

  const step = TICK_INTERVALS_SECONDS.find((seconds) => duration / seconds <= 5) ?? duration;
  const ticks = Array.from({ length: Math.ceil((0.85 * duration) / step) }, (_, index) =>
    createElement("span", { "--from": toFraction(index * step) }, formatTime(index * step, step < 1 ? 1 : 0)));
  const lanes = Map.groupBy(tracks.toSorted((a, b) => a.start - b.start), (track) => track.personKey);
  return createElement("div.timeline", { role: "group", "aria-label": "Timeline", tabindex: 0 },
    createElement("span"), createElement("div.ruler", { onclick: seekToPointer, "aria-hidden": "true" }, ticks),
    [...lanes.values()].flatMap((lane) => [
      createElement("span.name", { title: lane[0].title }, lane[0].title),
      createElement("div.lane", { onclick: seekToPointer }, lane.map(createSegment)),
    ]));
}
