"use strict";
// Read-only Settings view of a deployed device.
let settingsSections = [];

async function loadSettings() {
  settingsSections = (await fetchJson("api/settings")).sections;
}

const renderSettingsSection = ({ title, rows }) =>
  h("section", { class: "card settings" },
    h("h2", {}, title),
    h("dl", {}, rows.map(([name, text]) => [h("dt", {}, name), h("dd", {}, text.split("\n").map((line) => h("div", {}, line)))])));

const renderSettingsView = () => [
  renderPageHeader("Settings", CONSTANTS.can_log_out && h("form", { method: "post", action: "logout" }, h("button", {}, "Log out"))),
  h("div", { class: "notice" },
    h("p", {}, h("b", {}, "Settings are read-only here."), " Change them on the computer that has this device's site file:"),
    h("pre", {}, "stillwatch-trainer setup --site site.yaml\nmake deploy HOST=user@device")),
  h("div", { class: "card-grid" }, settingsSections.map(renderSettingsSection)),
];

extensions.views.settings = { render: renderSettingsView, load: loadSettings, refreshIntervalMs: 10000 };
