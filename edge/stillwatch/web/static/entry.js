"use strict";
// View of one entry, at #/event/<id>: its clip, its verdict, and what helps if it is false.
let openEntry = null;

function enterEntryView() {
  openEntry = null;
  clipSource = null;
}

async function loadEntry(route) {
  const initialRevision = verdictRevision;
  const [entry] = await Promise.all([fetchJson(getEntryUrl(route)), loadHistoryOverview()]);
  if (route !== currentRoute || (openEntry && verdictRevision !== initialRevision)) return;
  openEntry = entry;
  updateClipSource(entry);
}

function renderSuggestion({ title, settings_fragment: fragment, text, is_command: isCommand }) {
  if (CONSTANTS.settings_url) {
    // A command applies only to a deployed device.
    if (isCommand) return null;
    return h("a", { class: "suggestion", href: `${CONSTANTS.settings_url}#${fragment}` }, h("span", {}, title), renderIcon("next"));
  }
  return h("details", { class: "suggestion" }, h("summary", {}, title), h("pre", {}, text));
}

function renderFitInstruction(entry) {
  if (extensions.renderFitInstruction) return extensions.renderFitInstruction();
  if (!CONSTANTS.settings_url) return ["To fit this camera, run ", h("code", {}, "make refit"), " on your computer."];
  return h("a", { href: `${CONSTANTS.settings_url}#${new URLSearchParams({ camera: entry.camera })}` }, "Fit this camera in Settings");
}

function renderAdvice(entry) {
  const hasSuggestions = !entry.can_fit_apply && entry.suggestions.length > 0;
  return h("section", { class: "card", id: "advice", key: "advice" },
    h("h3", {}, "To stop events like this"),
    h("p", {}, entry.advice),
    entry.can_fit_apply && h("p", {}, renderFitInstruction(entry)),
    hasSuggestions && entry.suggestions.map(renderSuggestion),
    hasSuggestions && !CONSTANTS.settings_url && renderHint(
      "Merge one into the site file on your computer, or use ", h("code", {}, "stillwatch-trainer setup"), ". Then run ", h("code", {}, "make deploy"), "."));
}

function renderEntryNavigation(route) {
  const entries = timeline.entries ?? [];
  const index = entries.findIndex(({ id }) => id === route.id);

  function renderStepButton(icon, title, entry) {
    return renderIconButton(icon, title, () => location.replace(getEntryHash(entry)), { disabled: !entry });
  }

  return h("header", { class: "page-header" },
    h("a", { class: "back", href: timeline.hash }, renderIcon("previous"), "History"),
    index >= 0 && [renderStepButton("previous", "Newer", entries[index - 1]), renderStepButton("next", "Older", entries[index + 1])]);
}

function renderEntryView(route) {
  const entry = openEntry;
  if (!entry) return renderEntryNavigation(route);
  const facts = [!extensions.formatTime && formatDay(getDay(entry.start_time)), formatEntryTime(entry, "medium"), formatEntryDuration(entry)];
  return [
    renderEntryNavigation(route),
    h("article", { class: "split", id: "entry", key: entry.id },
      renderPlayer(entry),
      h("div", {},
        h("h1", {}, entry.summary),
        renderHint(facts.filter(Boolean).join(" · ")),
        h("div", { class: "chips" },
          entry.has_alerted && renderChip("Alerted", "active"),
          [entry.camera, ...entry.zones, entry.label].filter(Boolean).map((text) => renderChip(text))),
        renderSuppression(entry),
        renderVerdictButtons(entry),
        entry.verdict === "no" && renderAdvice(entry),
        extensions.renderEntryFooter(entry))),
  ];
}

extensions.views.event = { render: renderEntryView, load: loadEntry, enter: enterEntryView, refreshIntervalMs: 3000, tab: "history" };
