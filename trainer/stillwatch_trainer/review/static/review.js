"use strict";
// Extensions of the History screen for a review: times within the clips, and marking of missed events.
// In a review, an entry's `camera` is the name of its clip, and its video is that whole clip.

// Clip names, the evidence of each entry and the path of the labels file, or null before the first response.
let review = null;
let missedKind = "person_runs";

fetchJson("review/overview").then((response) => {
  review = response;
  if (currentRoute) renderPage();
});

function formatClipTime(timeS) {
  const seconds = Math.floor(timeS);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

// Marks a missed event at the current time of the video with `videoId`, and opens its new entry.
function markMissedEvent(clipIndex, videoId) {
  return runAction("The event was not marked.", async () => {
    const body = { kind: missedKind, start_s: getElement(videoId).currentTime };
    location.assign(getEntryHash(await fetchJson(`review/clips/${clipIndex}/missed`, body)));
  });
}

function renderMissedEventForm(clipIndex, videoId) {
  // The second click of a double click would mark the event twice.
  const handleClick = ({ detail }) => detail > 1 || markMissedEvent(clipIndex, videoId);
  return renderCard("missed-event", "Mark a missed event",
    renderHint("Pause the player where it starts."),
    renderField("Kind", renderSelect(missedKind, CONSTANTS.kind_titles, (kind) => { missedKind = kind; }, { id: "missed-kind" })),
    renderButton("Mark it here", handleClick, { id: "mark" }));
}

function renderClipView(route) {
  const name = review?.clip_names[route.id];
  return [
    h("header", { class: "page-header" }, h("a", { class: "back", href: timeline.hash }, renderIcon("previous"), "History")),
    name && h("article", { class: "split", key: route.id },
      h("figure", { class: "player" },
        h("div", { class: "video-frame" },
          h("video", { id: "whole-clip", src: `review/clips/${route.id}.mp4`, controls: "", playsinline: "" }))),
      h("div", {}, h("h1", {}, name), renderMissedEventForm(route.id, "whole-clip"))),
  ];
}

extensions.views.clip = { render: renderClipView, tab: "history" };
extensions.formatTime = (entry) => formatClipTime(entry.start_s);
extensions.renderFitInstruction = () => ["Fit again with these clips and ", h("code", {}, `--labels ${review?.labels_path ?? ""}`), "."];
extensions.renderEntryFooter = (entry) => review && [
  renderHint(review.evidence_by_id[entry.id]),
  renderMissedEventForm(review.clip_names.indexOf(entry.camera), "clip"),
];
extensions.renderHistoryHeader = () => review && h("div", { key: "review", style: "overflow-wrap: anywhere" },
  renderHint("Each answer is saved at once in ", h("code", {}, review.labels_path), "."),
  h("details", { id: "clips" },
    h("summary", {}, "Play a whole clip, to mark a missed event"),
    h("ul", {}, review.clip_names.map((name, index) => h("li", {}, h("a", { href: `#/clip/${index}` }, name))))));
