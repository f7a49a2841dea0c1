"use strict";
// Formatting and small components that the views share. Times arrive as ISO strings in the site's time zone, and are
// shown as that wall-clock time, whatever the browser's time zone. A day is a YYYY-MM-DD string.
const MS_PER_DAY = 86400000;
const PLURAL_LABELS = { person: "People", vehicle: "Vehicles", animal: "Animals" };

function formatWallClock(isoText, options) {
  const wallClock = isoText.length > 10 ? isoText.slice(0, 19) : `${isoText}T00:00:00`;
  return new Date(`${wallClock}Z`).toLocaleString(undefined, { ...options, timeZone: "UTC" });
}

const getDay = (isoText) => isoText.slice(0, 10);
const addDays = (day, dayCount) => getDay(new Date(Date.parse(day) + dayCount * MS_PER_DAY).toISOString());
const formatShortDate = (isoText) => formatWallClock(isoText, { day: "numeric", month: "short" });

function formatDay(day) {
  if (day === historyOverview?.today) return "Today";
  if (addDays(day, 1) === historyOverview?.today) return "Yesterday";
  return formatWallClock(day, { weekday: "short", day: "numeric", month: "short" });
}

function formatDuration(durationS) {
  if (durationS < 59.5) return `${Math.round(durationS)} s`;
  const minutes = Math.round(durationS / 60);
  if (minutes < 60) return `${minutes} min`;
  return minutes % 60 ? `${Math.floor(minutes / 60)} h ${minutes % 60} min` : `${minutes / 60} h`;
}

const renderIcon = (name) => h("svg", { class: "icon", "aria-hidden": true }, h("use", { href: `static/icons.svg#${name}` }));
const renderChip = (text, className = "") => h("span", { class: `chip ${className}` }, text);
const renderPageHeader = (title, ...children) => h("header", { class: "page-header" }, h("h1", {}, title), children);
const renderIconButton = (icon, title, onClick, properties) =>
  renderButton(renderIcon(icon), onClick, { class: "icon-button", title, "aria-label": title, ...properties });
const renderEmptyState = (icon, title, ...text) =>
  h("div", { class: "empty-state", key: "empty" }, renderIcon(icon), h("h2", {}, title), renderHint(text));

// `options` maps each value to its text.
const renderSegmentedControl = (label, value, options, onChange) =>
  h("div", { class: "segments", role: "group", "aria-label": label },
    Object.entries(options).map(([optionValue, text]) =>
      renderButton(text, () => onChange(optionValue), { "aria-pressed": optionValue === value })));

// Returns a menu that sets the route parameter `name` to one of `values`, or clears it.
function renderFilterMenu(route, name, title, values, formatValue = String) {
  const selectedValue = route.parameters[name] ?? "";
  const properties = {
    name,
    value: selectedValue,
    class: selectedValue ? "active" : null,
    "aria-label": capitalise(name),
    onchange: ({ target }) => updateRoute(route, { [name]: target.value }),
  };
  return h("select", properties, [...new Set(["", ...values, selectedValue])].map((value) =>
    h("option", { value, key: value }, value ? formatValue(value) : title)));
}

function renderNoHistory() {
  if (!historyOverview) return null;
  if (!historyOverview.is_running) return renderEmptyState("history", "No camera is running", "Add one in Settings.");
  return renderEmptyState("history", "The history is off", "Remove ", h("code", {}, "history: false"), " from the site file to record events.");
}
