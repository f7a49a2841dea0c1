"use strict";
// Live view: each camera's latest annotated image, counts and health.
const MIN_IMAGE_INTERVAL_MS = 200;
// Interval per visible camera, which bounds the device's encoding work for one viewer.
const IMAGE_INTERVAL_PER_CAMERA_MS = 100;
const HEALTH_TITLES = { full: "Watching", degraded: "Degraded", none: "Not watching" };
const HEALTH_CLASSES = { full: "yes", degraded: "maybe", none: "no" };
let liveStatus = null;
let isPollingImages = false;
// Object URL of each camera's latest image, or null if it has none, by name.
const liveImageUrls = new Map();

async function loadLiveStatus() {
  try {
    liveStatus = await fetchJson("api/cameras");
  } catch (error) {
    // A stale "Watching" would hide that the device is down.
    liveStatus = null;
    throw error;
  }
}

async function updateLiveImage(name) {
  let url = null;
  try {
    const response = await sendRequest(buildUrl("api/live-image", { camera: name }));
    if (response.status === 200) url = URL.createObjectURL(await response.blob());
  } catch {
    // The image is removed, and `loadLiveStatus` reports the error.
  }
  const previousUrl = liveImageUrls.get(name);
  liveImageUrls.set(name, url);
  renderPage();
  // The delay lets an image element finish loading the previous URL.
  if (previousUrl) setTimeout(() => URL.revokeObjectURL(previousUrl), REQUEST_TIMEOUT_MS);
}

function isInViewport(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// Requests the images of the cameras on screen, until the user leaves the Live view.
async function pollLiveImages() {
  if (isPollingImages) return;
  isPollingImages = true;
  while (currentRoute.name === "live") {
    const tiles = document.hidden ? [] : [...document.querySelectorAll("[data-camera]")].filter(isInViewport);
    const intervalMs = Math.max(MIN_IMAGE_INTERVAL_MS, tiles.length * IMAGE_INTERVAL_PER_CAMERA_MS);
    const delay = new Promise((resolve) => setTimeout(resolve, intervalMs));
    await Promise.all([delay, ...tiles.map((tile) => updateLiveImage(tile.dataset.camera))]);
  }
  for (const url of liveImageUrls.values()) URL.revokeObjectURL(url);
  liveImageUrls.clear();
  isPollingImages = false;
}

function renderLiveImage(camera) {
  const url = liveImageUrls.get(camera.name);
  if (url) return h("img", { src: url, alt: `Live image of ${camera.name}` });
  return h("div", { class: "placeholder" }, renderIcon("live"), url === null && "No image");
}

function renderCameraChips(camera) {
  const lineTotals = Object.entries(camera.lines_today ?? {});
  return h("div", { class: "chips" },
    !camera.armed && renderChip("Disarmed", "maybe"),
    camera.people > 0 && renderChip(camera.people === 1 ? "1 person" : `${camera.people} people`, "active"),
    camera.vehicles > 0 && renderChip(formatCount(camera.vehicles, "vehicle"), "active"),
    camera.animals > 0 && renderChip(formatCount(camera.animals, "animal"), "active"),
    Object.entries(camera.zones).map(([name, count]) => renderChip(`${name}: ${count ?? "unknown"}`, count ? "active" : "")),
    lineTotals.map(([name, totals]) => renderChip(`${name} today: ${totals.in} in, ${totals.out} out`)));
}

function renderCameraTile(camera) {
  const rates = `${camera.source_fps} fps received, ${camera.analysed_fps} analysed, ${formatCount(camera.dropped, "frame")} dropped`;
  return h("section", { class: "card camera", key: camera.name, "data-camera": camera.name },
    renderLiveImage(camera),
    h("div", { class: "camera-details", key: "details" },
      h("div", { class: "camera-title" },
        h("h2", {}, camera.name),
        h("span", { class: `health ${HEALTH_CLASSES[camera.watching]}` }, HEALTH_TITLES[camera.watching])),
      camera.reason && h("p", { class: "reason", key: "reason" }, `${capitalise(camera.reason)}.`),
      renderCameraChips(camera),
      h("p", { class: "hint camera-footer" },
        h("span", {}, camera.source_fps > 0 && rates),
        h("a", { href: buildUrl("#/history", { camera: camera.name }) }, "History"))));
}

function renderLiveView() {
  if (!liveStatus) return renderPageHeader("Live");
  if (!liveStatus.cameras.length) return [renderPageHeader("Live"), renderEmptyState("live", "No camera is running", "Add one in Settings.")];
  return [
    renderPageHeader("Live"),
    !liveStatus.is_broker_connected && h("p", { class: "notice error" }, "The MQTT broker is not connected, so no alert is being delivered."),
    h("div", { class: "cameras" }, liveStatus.cameras.map(renderCameraTile)),
  ];
}

extensions.views.live = { render: renderLiveView, load: loadLiveStatus, enter: pollLiveImages, refreshIntervalMs: 1000 };
