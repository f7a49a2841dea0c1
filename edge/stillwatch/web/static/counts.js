"use strict";
// Counts view: bar charts of each line's crossings and each zone's occupancy.
const RANGES = {
  day: { title: "Day", dayCount: 1, interval: "hour", tickStep: 6 },
  week: { title: "Week", dayCount: 7, interval: "day", tickStep: 1 },
  month: { title: "Month", dayCount: 30, interval: "day", tickStep: 7 },
};
const sumValues = (values) => values.reduce((total, value) => total + value, 0);
const formatNumber = (value) => value.toLocaleString();
const ZONE_METRICS = {
  occupied_s: { title: "Occupied", aggregate: sumValues, format: formatDuration },
  peak_counts: { title: "Most at once", aggregate: (values) => Math.max(...values), format: formatNumber },
  entry_counts: { title: "Entries", aggregate: sumValues, format: formatNumber },
};
let loadedCounts = null;
let zoneMetric = "occupied_s";
// Index of the interval whose values replace the totals, by chart key.
const selectedIndices = new Map();

const getRangeName = ({ parameters }) => Object.hasOwn(RANGES, parameters.range) ? parameters.range : "day";

function getCountsQuery(route) {
  const { dayCount, interval } = RANGES[getRangeName(route)];
  const lastDay = Date.parse(route.parameters.day) ? route.parameters.day : historyOverview.today;
  return { first_day: addDays(lastDay, 1 - dayCount), last_day: lastDay, interval, camera: route.parameters.camera };
}

function enterCountsView() {
  loadedCounts = null;
  selectedIndices.clear();
}

async function loadCounts(route) {
  if (!await loadHistoryOverview()) return;
  const counts = await fetchJson(buildUrl("api/counts", getCountsQuery(route)));
  if (route === currentRoute) loadedCounts = counts;
}

function formatInterval(range, index) {
  const startTimes = loadedCounts.start_times;
  const startTime = startTimes[index];
  if (range.interval === "day") return formatDay(getDay(startTime));
  // An hour occurs twice when summer time ends.
  const isRepeated = startTimes.filter((other) => other.slice(0, 16) === startTime.slice(0, 16)).length > 1;
  return `Hour from ${formatWallClock(startTime, { timeStyle: "short" })}${isRepeated ? ` (UTC${startTime.slice(19)})` : ""}`;
}

function formatTick(range, startTime, index) {
  if (range.interval === "hour") return startTime.slice(11, 13) % range.tickStep === 0 && formatWallClock(startTime, { hour: "numeric" });
  if (range.tickStep === 1) return formatWallClock(startTime, { weekday: "short" });
  return index % range.tickStep === 0 && index + 3 < range.dayCount && formatShortDate(startTime);
}

// Each of `series` is `{ title, className, values }`, and adds one bar to each interval.
function renderBarChart(key, range, series, formatValue) {
  const maxValue = Math.max(...series.flatMap(({ values }) => values));

  function renderColumn(startTime, index) {
    const isSelected = selectedIndices.get(key) === index;
    const description = series.map(({ title, values }) => `${title} ${formatValue(values[index])}`).join(", ");
    const title = `${formatInterval(range, index)}: ${description}`;

    function toggleSelection() {
      selectedIndices.set(key, isSelected ? undefined : index);
      renderPage();
    }

    const bars = series.map(({ className, values }) =>
      h("span", { class: `bar ${className}`, style: `height: ${values[index] ? `max(2px, ${100 * values[index] / maxValue}%)` : 0}` }));
    const tick = h("span", { class: "tick" }, formatTick(range, startTime, index));
    return renderButton([bars, tick], toggleSelection, { title, "aria-label": title, "aria-pressed": isSelected });
  }

  return h("div", { class: `chart ${range.tickStep === 1 ? "centred" : ""}` },
    h("span", { class: "axis-maximum" }, maxValue > 0 && formatValue(maxValue)),
    loadedCounts.start_times.map(renderColumn));
}

// `renderContent(key, selectValues)` returns the card's body. `selectValues` restricts values to the selected interval.
function renderCountsCard(type, counts, range, renderContent) {
  const key = JSON.stringify([type, counts.camera, counts.name, counts.label]);
  const index = selectedIndices.get(key);
  const selectValues = (values) => index === undefined ? values : [values[index]];
  const facts = [capitalise(type), counts.camera, PLURAL_LABELS[counts.label], index !== undefined && formatInterval(range, index)];
  return h("section", { class: `card counts ${type}`, key },
    h("h2", {}, counts.name),
    renderHint(facts.filter(Boolean).join(" · ")),
    renderContent(key, selectValues));
}

const renderStatistic = (title, text, className = "") => [h("b", {}, text), h("span", { class: className }, title)];

function renderLineCard(line, range) {
  return renderCountsCard("line", line, range, (key, selectValues) => {
    const inCount = sumValues(selectValues(line.in_counts));
    const outCount = sumValues(selectValues(line.out_counts));
    const series = [{ title: "in", className: "primary-series", values: line.in_counts }, { title: "out", className: "secondary-series", values: line.out_counts }];
    return [
      h("div", { class: "statistics" },
        h("div", {}, renderStatistic("In", formatNumber(inCount), "legend primary-series")),
        h("div", {}, renderStatistic("Out", formatNumber(outCount), "legend secondary-series")),
        h("div", {}, renderStatistic("In minus out", formatNumber(inCount - outCount)))),
      renderBarChart(key, range, series, formatNumber),
    ];
  });
}

function renderZoneCard(zone, range) {
  return renderCountsCard("zone", zone, range, (key, selectValues) => {
    function renderMetricButton([name, { title, aggregate, format }]) {
      const selectMetric = () => { zoneMetric = name; renderPage(); };
      const content = renderStatistic(title, format(aggregate(selectValues(zone[name]))), name === zoneMetric ? "legend primary-series" : "");
      return renderButton(content, selectMetric, { "aria-pressed": name === zoneMetric });
    }

    const { title, format } = ZONE_METRICS[zoneMetric];
    return [
      h("div", { class: "statistics" }, Object.entries(ZONE_METRICS).map(renderMetricButton)),
      renderBarChart(key, range, [{ title, className: "primary-series", values: zone[zoneMetric] }], format),
    ];
  });
}

function renderPeriodControls(route, range, query) {
  const { today, cameras } = historyOverview;
  const title = range.dayCount === 1 ? formatDay(query.last_day) : `${formatShortDate(query.first_day)} – ${formatShortDate(query.last_day)}`;

  function movePeriod(direction) {
    const day = addDays(query.last_day, direction * range.dayCount);
    updateRoute(route, { day: day < today && day });
  }

  return h("div", { class: "filters" },
    h("div", { class: "period-picker" },
      renderIconButton("previous", "Earlier", () => movePeriod(-1)),
      h("b", {}, title),
      renderIconButton("next", "Later", () => movePeriod(1), { disabled: query.last_day >= today })),
    (cameras.length > 1 || query.camera) && renderFilterMenu(route, "camera", "Camera", cameras));
}

function renderCharts(range, query) {
  if (!loadedCounts) return null;
  const cards = [...loadedCounts.lines.map((line) => renderLineCard(line, range)), ...loadedCounts.zones.map((zone) => renderZoneCard(zone, range))];
  if (!cards.length) return renderEmptyState("counts", "Nothing was counted", "No line was crossed and no zone was occupied in this period.");
  const renderDownloadLink = (interval) =>
    h("a", { href: buildUrl("api/counts", { ...query, interval, format: "csv" }), download: "" }, renderIcon("download"), `CSV by ${interval}`);
  return [
    h("div", { class: "card-grid", key: "charts" }, cards),
    h("p", { class: "downloads" }, renderDownloadLink("hour"), renderDownloadLink("day")),
    renderHint(`Times are in ${historyOverview.timezone}. Tap a bar for its values.`),
  ];
}

function renderCountsView(route) {
  if (!historyOverview?.is_enabled) return [renderPageHeader("Counts"), renderNoHistory()];
  const rangeName = getRangeName(route);
  const query = getCountsQuery(route);
  const options = Object.fromEntries(Object.entries(RANGES).map(([name, { title }]) => [name, title]));
  return [
    renderPageHeader("Counts", renderSegmentedControl("Period", rangeName, options, (range) => updateRoute(route, { range }))),
    renderPeriodControls(route, RANGES[rangeName], query),
    renderCharts(RANGES[rangeName], query),
  ];
}

extensions.views.counts = { render: renderCountsView, load: loadCounts, enter: enterCountsView, refreshIntervalMs: 10000 };
