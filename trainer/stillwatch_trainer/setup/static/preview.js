"use strict";
// The live preview of the selected camera, and the card that lists its detections.
const FRAME_INTERVAL_MS = 120;
// The server's latest preview state for the selected camera, with the `signature` of the source that it shows.
let preview = {};
let shouldListSilentEvents = false;

const getSourceSignature = (camera) => JSON.stringify([camera?.id, camera?.address, camera?.rotate]);

// Discards the preview unless it shows the source of `camera`, so that no shape is drawn on another image.
function discardOutdatedPreview(camera) {
  if (preview.signature === getSourceSignature(camera)) return;
  preview = {};
  drag = null;
}

async function pollPreview() {
  const camera = findNode(confirmedSite, ["cameras", selectedTab]);
  if (camera && !document.hidden && !isDisconnected) {
    const response = await fetchJson(`preview?${new URLSearchParams({ camera: camera.id })}`);
    if (response?.events && camera.id === selectedTab) {
      // The last image stays while the stream is down, so that neither the layout nor an edit is disturbed.
      const image_uri = response.image_uri ?? preview.image_uri;
      preview = { ...response, image_uri, is_stale: !response.image_uri, signature: getSourceSignature(camera) };
      reconcileCameraCheck(camera, Boolean(response.is_live));
    }
    renderPage();
  }
  setTimeout(pollPreview, preview.is_live ? FRAME_INTERVAL_MS : 4 * FRAME_INTERVAL_MS);
}

function renderPlaceholder() {
  return h("div", { id: "placeholder" }, h("div", {},
    h("p", {}, preview.warning ?? "Connecting to the camera."),
    renderButton("Edit the address and login", () => document.querySelector("#connection [name=address]").focus(), { class: "link" })));
}

// Returns `formatEntry(value, count)` for each distinct element of `values`, joined by commas.
function formatValueCounts(values, formatEntry) {
  const groups = Map.groupBy(values ?? [], (value) => value);
  return [...groups].map(([value, group]) => formatEntry(value, group.length)).join(", ");
}

function renderEventRow({ timestamp_s, title, suppression_reason }) {
  const outcome = suppression_reason
    ? h("span", { class: "hint" }, `It would not alert: ${suppression_reason.message}.`)
    : h("b", { class: "yes" }, "It would alert.");
  return h("li", {}, h("time", {}, new Date(timestamp_s * 1000).toLocaleTimeString()), title, ". ", outcome);
}

function renderDetectionsCard(camera) {
  const trackSummary = formatValueCounts(preview.track_labels,
    (label, count) => `${count} ${count > 1 ? LABEL_TITLES[label].toLowerCase() : label}`);
  const candidateSummary = formatValueCounts(preview.candidate_reasons, (reason, count) => `“${reason}”${count > 1 ? ` × ${count}` : ""}`);
  const events = (preview.events ?? []).filter((event) => shouldListSilentEvents || event.suppression_reason?.cause !== "alert_off");
  return renderCard("detections", "Detections",
    preview.image_uri && preview.warning && renderWarning(preview.warning),
    preview.is_live && camera.is_attached && renderWarning("This is the camera that is plugged into this computer, which may not be the device's."),
    preview.is_armed === false && renderWarning("This camera is disarmed in Home Assistant, so nothing alerts."),
    preview.is_tracking && [
      h("p", {}, h("b", { class: "yes" }, "Tracked, in green: "), trackSummary || "nothing"),
      h("p", { id: "candidates" }, h("b", {}, "Unconfirmed, in grey: "), candidateSummary || "nothing"),
    ],
    h("ol", { id: "events", class: "unstyled-list", tabindex: 0, "aria-label": "Recent events" }, events.map(renderEventRow)),
    renderHint("Walk through the view to try your settings. The preview sends no alerts."),
    renderCheckbox("Also list what is silent", shouldListSilentEvents, (isChecked) => { shouldListSilentEvents = isChecked; }));
}
