"use strict";
// Editor for a camera's alert policy: its schedule, and the mode and options of each kind.
const MODE_TITLES = { alert: "Alerts", silent: "Silent", off: "Off" };

// `canInherit` is true for a kind, which inherits the camera's schedule if it has none.
function renderScheduleEditor(path, title, { canInherit }) {
  const schedule = bindSchedule(path, title);
  const options = { ...canInherit && { inherit: "At the camera's times" }, always: "At any time", custom: "Only at these times" };
  const periodsByOption = { inherit: null, always: canInherit ? [ALWAYS_PERIOD] : null, custom: [NIGHT_PERIOD] };
  let selectedOption = canInherit && !schedule.value ? "inherit" : "always";
  if (schedule.hasPeriods) selectedOption = "custom";
  return h("div", { class: "schedule" },
    renderField(canInherit ? "When" : "This camera may alert",
      renderSelect(selectedOption, options, (option) => schedule.replace(periodsByOption[option]))),
    renderPeriods(schedule));
}

function renderKindOptions(camera, kind, path) {
  const renderFieldset = (legend, ...children) => h("fieldset", { key: legend }, h("legend", {}, legend), children);
  const renderDurationField = (label, key, minS) => renderField(label,
    renderInput({ path: [...path, key], title: `“${kind.title}” on ${camera.name}` }, { name: key, type: "number", min: minS, step: "any" }));
  const zones = camera.zones.filter(({ id }) => kind.zones?.includes(id));

  function toggleLabel(label, isChecked) {
    const labels = toggleItem(kind.labels, label, isChecked);
    if (labels.length) sendChanges({ path: [...path, "labels"], value: String(labels) === "person" ? null : labels, shownValue: labels });
    else showError("Keep at least one, or turn it off.");
  }

  function toggleZone(zoneId, isChecked) {
    const zoneIds = toggleItem(zones.map(({ id }) => id), zoneId, isChecked);
    sendChanges({ path: [...path, "zones"], value: zoneIds.length ? zoneIds : null, shownValue: zoneIds });
  }

  return h("details", {}, h("summary", {}, summariseKind(kind, zones)),
    kind.labels && renderFieldset("Who",
      CONSTANTS.labels.map((label) => renderCheckbox(LABEL_TITLES[label], kind.labels.includes(label), (isChecked) => toggleLabel(label, isChecked),
        { name: "labels", "data-label": label, disabled: label !== "person" && !site.detector && !kind.labels.includes(label) })),
      !site.detector && renderHint("Vehicles and animals need the detector.")),
    kind.zones && camera.zones.length > 0 && renderFieldset("Only in these zones",
      camera.zones.map((zone) => h("span", { key: zone.id },
        renderCheckbox(zone.name, zones.includes(zone), (isChecked) => toggleZone(zone.id, isChecked), { name: "zones" }))),
      !zones.length && renderHint("With none ticked, it is not limited.")),
    kind.has_delay && renderDurationField("Minimum duration, in seconds", "after_s", 1),
    kind.mode === "alert" && [
      renderScheduleEditor([...path, "schedule"], `the times of “${kind.title}” on ${camera.name}`, { canInherit: true }),
      renderDurationField("Cooldown between alerts, in seconds", "cooldown_s", 0),
    ]);
}

// Returns a one-line summary of a kind's options, such as "People, in gate, after 30 s".
function summariseKind({ labels, zones: zoneIds, shape_group, after_s, schedule, mode }, zones) {
  const parts = [];
  if (labels?.length) parts.push(labels.map((label) => LABEL_TITLES[label].toLowerCase()).join(" and "));
  if (zones.length) parts.push(`in ${zones.map(({ name }) => name).join(", ")}`);
  else if (shape_group === "zones") parts.push("in any zone");
  else if (zoneIds && !shape_group) parts.push("anywhere");
  if (after_s) parts.push(`after ${after_s} s`);
  if (mode === "alert" && schedule) parts.push(isAlwaysActive(schedule) ? "at any time" : "at its own times");
  return capitalise(parts.join(", ") || "options");
}

function renderKindRow(camera, kind) {
  const path = ["cameras", camera.id, "kinds", kind.id];
  // A kind with an unmet requirement can only be turned off, or reset to its default mode.
  const defaultMode = kind.should_alert_by_default ? "alert" : "silent";
  const enabledMode = kind.mode === "off" ? defaultMode : kind.mode;
  const options = kind.unmet_requirement ? { [enabledMode]: "Not yet", off: MODE_TITLES.off } : MODE_TITLES;
  return h("li", { key: kind.id, "data-kind": kind.id, class: kind.unmet_requirement ? "unavailable" : kind.mode },
    h("label", { class: "row" }, h("span", {}, kind.title),
      renderSelect(kind.mode, options, (mode) => setValue([...path, "mode"], mode), { disabled: kind.lacks_shape && kind.mode === "off" })),
    kind.overriding_shapes.length > 0 && renderHint(`These have their own rule: ${kind.overriding_shapes.join(", ")}.`),
    kind.unmet_requirement ? renderHint(kind.unmet_requirement) : kind.mode !== "off" && renderKindOptions(camera, kind, path));
}

// Zone and line kinds sort first, then kinds that alert by default, and last those with an unmet requirement.
function getKindSortKey(kind) {
  if (kind.shape_group) return 0;
  if (kind.unmet_requirement) return 3;
  return kind.should_alert_by_default ? 1 : 2;
}

function renderAlertsCard(camera) {
  const sortedKinds = camera.kinds.toSorted((first, second) => getKindSortKey(first) - getKindSortKey(second));
  return renderCard("alerts", "Alerts",
    renderScheduleEditor(["cameras", camera.id, "schedule"], `the times of ${camera.name}`, { canInherit: false }),
    renderHint("Alerts are sent to your phone. What is silent still shows in Home Assistant. What is off is not reported at all. A zone's or a line's own rule takes precedence."),
    h("ul", { class: "unstyled-list" }, sortedKinds.map((kind) => renderKindRow(camera, kind))));
}
