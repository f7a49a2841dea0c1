"use strict";
// History view: a filtered timeline of entries, newest first, with their verdict buttons.
const FILTER_NAMES = ["day", "camera", "zone", "label", "kind"];
const VERDICT_TITLES = { yes: "Right", no: "False" };
// Loaded entries of the list at `url`. They are kept while an entry is open, so that the list returns unchanged.
let timeline = { url: null, hash: "#/history", entries: null, nextCursor: null, scrollY: 0 };
// Incremented when a verdict is stored, so that a response requested earlier cannot revert it.
let verdictRevision = 0;
let verdictQueue = Promise.resolve();

const getEntryUrl = (entry) => `api/events/${encodeURIComponent(entry.id)}`;
const getEntryHash = (entry) => `#/event/${encodeURIComponent(entry.id)}`;

function getEntriesQuery({ parameters }) {
  const filters = Object.fromEntries(FILTER_NAMES.map((name) => [name, parameters[name]]));
  return { ...filters, has_alerted: parameters.show !== "all" };
}

function enterHistoryView(route) {
  const url = buildUrl("api/events", getEntriesQuery(route));
  if (url !== timeline.url) timeline = { url, hash: location.hash || "#/history", entries: null, nextCursor: null, scrollY: 0 };
  renderPage();
  scrollTo(0, timeline.scrollY);
}

// Replaces the newest entries with the first page, and keeps the older ones that the user has loaded.
async function loadTimeline() {
  const requestedTimeline = timeline;
  const initialRevision = verdictRevision;
  if (!await loadHistoryOverview()) return;
  const page = await fetchJson(requestedTimeline.url);
  if (verdictRevision !== initialRevision) return;
  const loadedEntries = requestedTimeline.entries ?? [];
  const lastIndex = page.next_cursor ? loadedEntries.findIndex(({ id }) => id === page.entries.at(-1).id) : -1;
  requestedTimeline.entries = lastIndex < 0 ? page.entries : [...page.entries, ...loadedEntries.slice(lastIndex + 1)];
  if (lastIndex < 0) requestedTimeline.nextCursor = page.next_cursor;
}

async function loadOlderEntries(route) {
  const requestedTimeline = timeline;
  const cursor = timeline.nextCursor;
  const page = await fetchJson(buildUrl("api/events", { ...getEntriesQuery(route), cursor }));
  if (requestedTimeline.nextCursor !== cursor) return;
  requestedTimeline.entries.push(...page.entries);
  requestedTimeline.nextCursor = page.next_cursor;
}

// Stores `verdict`, or removes it if it is null. Requests are sent serially, so the last tap wins.
function storeVerdict(entry, verdict) {
  verdictQueue = verdictQueue.then(() => runAction("The verdict was not stored.", async () => {
    const storedEntry = await fetchJson(`${getEntryUrl(entry)}/verdict`, { verdict });
    verdictRevision += 1;
    for (const copy of [openEntry, ...timeline.entries ?? []]) {
      if (copy?.id === entry.id) copy.verdict = storedEntry.verdict;
    }
  }));
}

function renderVerdictButtons(entry) {
  function renderVerdictButton([verdict, title]) {
    const isSelected = entry.verdict === verdict;
    // The second click of a double click would remove the verdict that the first one stored.
    const handleClick = ({ detail }) => detail > 1 || storeVerdict(entry, isSelected ? null : verdict);
    const properties = { "data-verdict": verdict, "aria-pressed": isSelected };
    return renderButton([renderIcon(verdict), title], handleClick, properties);
  }

  return h("div", { class: "verdicts", role: "group", "aria-label": "Verdict" }, Object.entries(VERDICT_TITLES).map(renderVerdictButton));
}

function formatEntryTime(entry, timeStyle) {
  if (extensions.formatTime) return extensions.formatTime(entry);
  return (entry.is_time_estimated ? "about " : "") + formatWallClock(entry.start_time, { timeStyle });
}

function formatEntryDuration(entry) {
  if (entry.duration_s === null) return "ongoing";
  return entry.duration_s >= 1 && formatDuration(entry.duration_s);
}

const renderSuppression = (entry) =>
  !entry.has_alerted && h("p", { class: "suppression", key: "suppression" }, `Did not alert: ${entry.suppression_message}.`);

function renderTimelineItem(entry) {
  const facts = [formatEntryTime(entry, "short"), entry.camera, formatEntryDuration(entry)];
  const adviceTitle = entry.can_fit_apply ? "The next fit will use this." : "A fit cannot change this kind. See what helps.";
  return h("li", { class: `card entry ${entry.has_alerted ? "alerted" : ""}`, key: entry.id },
    h("div", { class: "thumbnail" },
      entry.has_snapshot ? h("img", { loading: "lazy", src: `${getEntryUrl(entry)}/snapshot.jpg`, alt: "" }) : renderIcon("history"),
      entry.has_clip && h("span", { class: "play-badge" }, renderIcon("play"))),
    h("div", { class: "entry-text" },
      h("a", { class: "entry-link", href: getEntryHash(entry) }, entry.summary),
      renderHint(facts.filter(Boolean).join(" · ")),
      renderSuppression(entry),
      renderVerdictButtons(entry)),
    entry.verdict === "no" && h("a", { class: "entry-advice", href: getEntryHash(entry) }, adviceTitle));
}

function renderHistoryFilters(route) {
  const { cameras, zones, labels, kinds, today } = historyOverview;
  const day = route.parameters.day;
  const dayProperties = {
    type: "date",
    name: "day",
    value: day,
    max: today,
    "aria-label": "Day",
    onclick: ({ target }) => target.showPicker?.(),
    onchange: ({ target }) => updateRoute(route, { day: target.value }),
  };
  return h("div", { class: "filters", key: "filters" },
    !extensions.formatTime && h("label", { class: `day-filter ${day ? "active" : ""}` }, day ? formatDay(day) : "Day", h("input", dayProperties)),
    renderFilterMenu(route, "camera", "Camera", cameras),
    renderFilterMenu(route, "zone", "Zone", zones),
    renderFilterMenu(route, "label", "Label", labels, capitalise),
    renderFilterMenu(route, "kind", "Kind", kinds, (kind) => CONSTANTS.kind_titles[kind] ?? kind),
    hasFilters(route) && h("a", { href: buildUrl("#/history", { show: route.parameters.show }) }, "Clear"));
}

const hasFilters = (route) => FILTER_NAMES.some((name) => route.parameters[name]);

function renderTimeline(route) {
  if (!timeline.entries) return null;
  if (!timeline.entries.length) {
    const noun = route.parameters.show === "all" ? "events" : "alerts";
    return renderEmptyState("history", hasFilters(route) ? `No ${noun} match` : `No ${noun} yet`,
      noun === "alerts" && "“All events” also lists those that did not alert, and why.");
  }
  const entriesByDay = Map.groupBy(timeline.entries, (entry) => getDay(entry.start_time));
  const handleOlderClick = () => runAction("Older entries were not loaded.", () => loadOlderEntries(route));
  return [
    [...entriesByDay].map(([day, entries]) => h("section", { class: "day", key: day },
      !extensions.formatTime && h("h2", {}, formatDay(day)),
      h("ol", { class: "unstyled-list entries" }, entries.map(renderTimelineItem)))),
    timeline.nextCursor && renderButton("Show older", handleOlderClick, { id: "older" }),
  ];
}

function renderHistoryView(route) {
  if (!historyOverview?.is_enabled) return [renderPageHeader("History"), renderNoHistory()];
  const lostCount = historyOverview.lost_count;
  const options = { "": "Alerts", all: "All events" };
  return [
    renderPageHeader("History", renderSegmentedControl("Show", route.parameters.show ?? "", options, (show) => updateRoute(route, { show }))),
    extensions.renderHistoryHeader(),
    renderHistoryFilters(route),
    renderTimeline(route),
    lostCount > 0 && renderHint(`In all, ${formatCount(lostCount, "event message")} could not be recorded, after a crash or on a full disk.`),
  ];
}

extensions.views.history = {
  render: renderHistoryView,
  load: loadTimeline,
  enter: enterHistoryView,
  leave: () => { timeline.scrollY = scrollY; },
  refreshIntervalMs: 5000,
};
