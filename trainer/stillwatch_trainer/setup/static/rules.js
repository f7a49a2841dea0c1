"use strict";
// The rule of a zone or a line, as a sentence of menus. It shows the effective settings, wherever the file sets them.
const LABEL_TITLES = { person: "People", vehicle: "Vehicles", animal: "Animals" };
const MAIN_RULE_KINDS = { zones: "zone_entered", lines: "line_crossed" };
const RULE_MODE_TITLES = {
  zones: { alert: "Alert", silent: "Only log", off: "Do nothing" },
  lines: { alert: "Count and alert", silent: "Only count", off: "Do nothing" },
};
const WORKDAY_PERIOD = { days: ["mon", "tue", "wed", "thu", "fri"], hours: "09:00-17:00" };
// Every non-empty subset of the labels, shortest first.
const LABEL_SUBSETS = CONSTANTS.labels
  .reduce((subsets, label) => [...subsets, ...subsets.map((subset) => [...subset, label])], [[]])
  .slice(1)
  .toSorted((first, second) => first.length - second.length);

const sortLabels = (labels) => CONSTANTS.labels.filter((label) => labels.includes(label));
const describeLabels = (labels) => new Intl.ListFormat("en-GB", { type: "disjunction" })
  .format(sortLabels(labels).map((label) => LABEL_TITLES[label].toLowerCase()));
const getEffectiveSchedule = (rule) => rule.schedule ?? rule.inherited_schedule;

function renderModeSelect(shape, rulePath, label) {
  const path = [...rulePath, "mode"];
  return renderSelect(findNode(site, path), RULE_MODE_TITLES[shape.group], (mode) => setValue(path, mode), { name: "mode", "aria-label": label });
}

function renderLabelsSelect(shape, rulePath) {
  const path = [...rulePath, "labels"];
  const selectedOption = String(sortLabels(findNode(site, path)));
  // Only the detector recognises vehicles and animals.
  const subsets = LABEL_SUBSETS.filter((labels) => site.detector || ["person", selectedOption].includes(String(labels)));
  const options = Object.fromEntries(subsets.map((labels) => [String(labels), describeLabels(labels)]));
  return renderSelect(selectedOption, options, (option) => setValue(path, option.split(",")), { name: "labels", "aria-label": `Who counts at ${shape.title}` });
}

function renderTimesSelect(shape, rule, schedule) {
  const canInherit = Boolean(rule.inherited_schedule);
  const options = {
    ...canInherit && { inherit: `${describeSchedule(rule.inherited_schedule)}, as the camera does` },
    always: "at any time", day: "by day", night: "at night", custom: "at these times",
  };
  const periodsByOption = {
    inherit: null, always: canInherit ? [ALWAYS_PERIOD] : null, day: [DAY_PERIOD], night: [NIGHT_PERIOD], custom: [WORKDAY_PERIOD],
  };
  let selectedOption = canInherit && !schedule.value ? "inherit" : "always";
  if (schedule.hasPeriods) {
    selectedOption = ["day", "night"].find((option) => matchesDailyPeriod(schedule.value, periodsByOption[option][0])) ?? "custom";
  }
  return renderSelect(selectedOption, options, (option) => schedule.replace(periodsByOption[option]),
    { name: "times", "aria-label": `When ${shape.title} alerts` });
}

// Renders a zone's rule for loitering. It names its labels and times only if they differ from those of `mainRule`.
function renderLoiteringRule(shape, mainRule) {
  const path = [...shape.path, "rules", "loitering"];
  const rule = shape.rules.loitering;
  const subject = describeLabels(rule.labels);
  const times = describeSchedule(getEffectiveSchedule(rule));
  const mainTimes = mainRule.mode === "alert" ? describeSchedule(getEffectiveSchedule(mainRule)) : describeSchedule(null);
  return h("p", { class: "rule", key: "loitering", "data-rule": "loitering" },
    renderModeSelect(shape, path, `What loitering in ${shape.title} does`),
    ` when ${subject === describeLabels(mainRule.labels) ? "they" : subject} stay for `,
    renderInput({ path: [...path, "after_s"], title: `the duration of loitering in ${shape.title}` },
      { name: "after_s", type: "number", min: 1, step: "any", "aria-label": `Seconds in ${shape.title} that count as loitering` }),
    rule.mode === "alert" && times !== mainTimes ? ` s, ${times}.` : " s.");
}

function renderShapeRules(shape) {
  if (!shape.rules) return renderHint("Adding…");
  const kind = MAIN_RULE_KINDS[shape.group];
  const path = [...shape.path, "rules", kind];
  const rule = shape.rules[kind];
  const schedule = bindSchedule([...path, "schedule"], `the times of ${shape.title}`);
  const shouldAlert = rule.mode === "alert";
  return [
    h("p", { class: "rule", key: kind, "data-rule": kind },
      renderModeSelect(shape, path, `What ${shape.title} does`),
      " when ",
      renderLabelsSelect(shape, path),
      shape.group === "zones" ? " enter" : " cross",
      shouldAlert ? [" ", renderTimesSelect(shape, rule, schedule)] : "."),
    shouldAlert && renderPeriods(schedule),
    shape.group === "zones" && renderLoiteringRule(shape, rule),
    shape.other_kinds.length > 0 && renderHint(`The site file has more settings here, for: ${shape.other_kinds.join("; ").toLowerCase()}.`),
  ];
}
