"use strict";
// Player of an entry's clip, with an overlay that marks the subject.
// Interval around its recorded time in which a box is shown. Boxes are recorded five to ten times a second.
const BOX_LEAD_S = 0.05;
const MAX_BOX_AGE_S = 0.6;
// Playback starts this long before the event, since one clip can hold several events.
const LEAD_IN_S = 2;
// Version of the open entry's clip that the player has: `{ url, startTimeS, hasFailed }`, or null.
let clipSource = null;

// Selects the clip of `entry`. A clip grows while it is recorded, so it is loaded again if playback has ended or failed.
function updateClipSource(entry) {
  // The size in the URL bypasses the browser's media cache.
  const url = `${getEntryUrl(entry)}/clip.mp4?bytes=${entry.clip_bytes}`;
  const video = getElement("clip");
  if (!entry.has_clip) {
    clipSource = null;
  } else if (!clipSource || (clipSource.url !== url && (clipSource.hasFailed || video?.ended))) {
    const startTimeS = video?.currentTime ?? Math.max(entry.start_s - entry.clip_start_s - LEAD_IN_S, 0);
    clipSource = { url, startTimeS, hasFailed: false };
  }
}

// Returns the subject's boxes, as [x, y, width, height] fractions, at `streamTimeS`.
function findBoxes(entry, streamTimeS) {
  const { box, raised_s: raisedS } = entry.message;
  const rows = entry.track.length || !box ? entry.track : [[raisedS, ...box]];
  const [latestTimeS] = rows.findLast(([timeS]) => timeS <= streamTimeS + BOX_LEAD_S) ?? [-Infinity];
  if (streamTimeS - latestTimeS > MAX_BOX_AGE_S) return [];
  return rows.filter(([timeS]) => timeS === latestTimeS).map((row) => row.slice(1));
}

function renderSubjectBoxes(entry) {
  const video = getElement("clip");
  if (!video || video.readyState < video.HAVE_CURRENT_DATA) return [];
  return findBoxes(entry, entry.clip_start_s + video.currentTime).map(([x, y, width, height]) =>
    h("div", { class: "subject", style: `left: ${100 * x}%; top: ${100 * y}%; width: ${100 * width}%; height: ${100 * height}%` }));
}

// Redraws the overlay on each animation frame while `video` plays, and once otherwise.
function updateOverlay(video) {
  cancelAnimationFrame(video.animationFrameId);
  if (!video.isConnected || !openEntry) return;
  patchChildren(getElement("overlay"), renderSubjectBoxes(openEntry));
  if (!video.paused) video.animationFrameId = requestAnimationFrame(() => updateOverlay(video));
}

function startPlayback(video, startTimeS) {
  if (!video.isConnected) return;
  // The frame has the video's aspect ratio, so that fractions of the overlay are fractions of the image.
  video.closest(".player").style.setProperty("--aspect", video.videoWidth / video.videoHeight);
  video.currentTime = startTimeS;
  video.muted = true;
  // If the browser refuses autoplay, the controls still work.
  video.play().catch(() => {});
}

function renderVideo(entry, snapshotUrl) {
  const source = clipSource;
  const handleTimeChange = ({ target }) => updateOverlay(target);
  return h("div", { class: "video-frame" },
    h("video", {
      id: "clip",
      src: source.url,
      poster: snapshotUrl,
      controls: "",
      playsinline: "",
      onloadedmetadata: ({ target }) => startPlayback(target, source.startTimeS),
      onloadeddata: handleTimeChange,
      onplay: handleTimeChange,
      onseeked: handleTimeChange,
      onerror: () => { source.hasFailed = true; renderPage(); },
    }),
    h("div", { id: "overlay" }, renderSubjectBoxes(entry)));
}

function describeMissingMedia(entry) {
  if (entry.is_media_withheld) return "Its image and clip are hidden, since a privacy mask was added or moved afterwards.";
  if (entry.has_clip) return "This browser could not play the clip.";
  return entry.has_snapshot ? "This event has no clip." : "This event has no image or clip.";
}

function renderPlayer(entry) {
  const snapshotUrl = entry.has_snapshot ? `${getEntryUrl(entry)}/snapshot.jpg` : null;
  if (clipSource && !clipSource.hasFailed) {
    return h("figure", { class: "player", key: "clip" }, renderVideo(entry, snapshotUrl));
  }
  return h("figure", { class: "player", key: "image" },
    snapshotUrl ? h("img", { src: snapshotUrl, alt: entry.summary }) : h("div", { class: "placeholder" }, renderIcon("history")),
    h("figcaption", {}, describeMissingMedia(entry)));
}
