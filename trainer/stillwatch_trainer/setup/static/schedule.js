"use strict";
// Editor for a schedule, which is an array of periods, or null if it is inherited.
const LOCAL_TIMEZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const ALL_DAY_HOURS = "00:00-24:00";
const ALWAYS_PERIOD = { days: CONSTANTS.days, hours: ALL_DAY_HOURS };
const DAY_PERIOD = { days: CONSTANTS.days, hours: "06:00-22:00" };
const NIGHT_PERIOD = { days: CONSTANTS.days, hours: "22:00-06:00" };
const WEEKEND_PERIOD = { days: ["sat", "sun"], hours: ALL_DAY_HOURS };

const hasAllDays = (period) => period.days.length === CONSTANTS.days.length;
// Returns true if `periods` consists of the hours of `dailyPeriod` on every day.
const matchesDailyPeriod = (periods, dailyPeriod) => periods?.length === 1 && periods[0].hours === dailyPeriod.hours && hasAllDays(periods[0]);
const isAlwaysActive = (periods) => matchesDailyPeriod(periods, ALWAYS_PERIOD);
// Returns the changes that assign the browser's time zone to a site that has none.
const getTimezoneChanges = () => site.timezone ? [] : [createChange(["timezone"], LOCAL_TIMEZONE)];

// Returns `period` without its `days` or its `hours`, if that field has the default value.
function omitPeriodDefaults(period) {
  const { days, hours } = period;
  if (hasAllDays(period)) return { hours };
  return hours === ALL_DAY_HOURS ? { days } : { days, hours };
}

// Returns a phrase such as "at 22:00-06:00 on Sat, Sun".
function describeSchedule(periods) {
  if (!periods || isAlwaysActive(periods)) return "at any time";
  return periods.map((period) => `at ${period.hours}${hasAllDays(period) ? "" : ` on ${period.days.map(capitalise).join(", ")}`}`).join(" and ");
}

// Returns the `bindInput` of the schedule at `path`. The whole schedule is one draft, since half of a range is no edit.
function bindSchedule(path, title) {
  function buildEdit(periods) {
    if (!periods) return { changes: [createChange(path, null)] };
    const value = isAlwaysActive(periods) ? "always" : periods.map(omitPeriodDefaults);
    return { changes: [...getTimezoneChanges(), { path, value, shownValue: periods }] };
  }

  const savedPeriods = findNode(site, path);
  const input = bindInput({ path, title, value: savedPeriods, buildEdit });
  const isRestrictive = (periods) => Boolean(periods) && !isAlwaysActive(periods);
  return {
    ...input,
    // Typing can pass through the whole day, which must not remove the field.
    hasPeriods: isRestrictive(input.value) || (input.isEdited && isRestrictive(savedPeriods)),
    replace(periods) {
      input.update(periods);
      input.submit();
    },
  };
}

function renderPeriodRow(schedule, index) {
  const periods = schedule.value;
  const period = periods[index];
  const [startTime, endTime] = period.hours.replace("24:00", "00:00").split("-");
  const setHours = (start, end) => schedule.update(periods.with(index, { ...period, hours: `${start}-${end === "00:00" ? "24:00" : end}` }));
  const renderTimeInput = (label, value, onInput) => h("input", {
    type: "time", value, "aria-label": label, oninput: ({ target }) => onInput(target.value),
    ...getSubmitProperties(schedule, (element) => element?.type === "time" && element.dataset.schedule === schedule.key),
    "data-schedule": schedule.key,
  });

  function toggleDay(day) {
    const days = CONSTANTS.days.filter((other) => period.days.includes(other) !== (other === day));
    if (days.length) schedule.replace(periods.with(index, { ...period, days }));
    else showError("Keep at least one day.");
  }

  return h("div", { class: "period", key: `${index} of ${periods.length}` },
    h("div", { class: "days", role: "group", "aria-label": "Days" }, CONSTANTS.days.map((day) =>
      renderButton(capitalise(day), () => toggleDay(day), { "aria-pressed": period.days.includes(day) }))),
    h("div", { class: "row" },
      renderTimeInput("From", startTime, (time) => setHours(time, endTime)),
      "to",
      renderTimeInput("Until", endTime, (time) => setHours(startTime, time)),
      period.hours === ALL_DAY_HOURS && h("span", { class: "hint" }, "the whole day"),
      endTime > "00:00" && endTime < startTime && h("span", { class: "hint" }, "next day"),
      periods.length > 1 && renderButton("Remove", () => schedule.replace(periods.toSpliced(index, 1)), { class: "link remove-period" })));
}

// Renders the periods of `schedule`, the result of `bindSchedule`, if it restricts the time.
function renderPeriods(schedule) {
  const addPeriod = () => schedule.replace([...schedule.value, WEEKEND_PERIOD]);
  return h("div", { key: "periods" },
    schedule.hasPeriods && schedule.value?.map((_, index) => renderPeriodRow(schedule, index)),
    renderInputError(schedule),
    schedule.hasPeriods && schedule.value && renderHint(
      renderButton("Add other times", addPeriod, { class: "link add-period" }), ` (time zone ${site.timezone})`));
}
