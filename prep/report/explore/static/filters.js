// The controls that choose rows: search, finding, decision, and a condition on any column.
import { byId, fill, option, tag } from "./dom.js";
import { change, setOrDelete, toggle, view } from "./view.js";
import { count, label } from "./wording.js";

const OPERATORS = { is: "is", not: "is not", has: "contains", min: "≥", below: "<", max: "≤" };
const OPERATORS_BY_KIND = { number: ["min", "max", "below", "is", "not"], text: ["has", "is", "not"] };
const DEBOUNCE_MS = 150;

export function setUpFilters(about) {
  let timer;
  byId("search").addEventListener("input", ({ target: { value } }) => {
    clearTimeout(timer);
    timer = setTimeout(() => change((params) => setOrDelete(params, "q", value), !view().has("q")), DEBOUNCE_MS);
  });
  const findings = Object.entries(about.findings).map(([name, rows]) => option(name, `${name} (${count(rows)})`));
  const choices = [option("", "Flagged or not"), option("*", "Any finding"), findings];
  fill(byId("finding"), findings.length ? choices : option("", "No findings"));
  for (const key of ["finding", "decision"]) {
    byId(key).addEventListener("change", ({ target }) => {
      target.blur();
      change((params) => setOrDelete(params, key, target.value));
    });
  }

  const names = Object.keys(about.columns);
  for (const [key, words, defaults] of [["histogram", "Histograms", about.histograms], ["column", "Columns", about.shown]]) {
    fill(byId(`add-${key}`), option("", `${words}…`), names.map((name) => option(name, label(name))));
    byId(`add-${key}`).addEventListener("change", ({ target }) => {
      change((params) => toggle(params, key, target.value, defaults));
      target.value = "";
      target.blur();
    });
  }

  const { column, operator, value } = byId("filter").elements;
  const offerOperators = () => fill(operator, OPERATORS_BY_KIND[about.columns[column.value]].map((key) => option(key, OPERATORS[key])));
  fill(column, names.map((name) => option(name, label(name)))).addEventListener("change", offerOperators);
  offerOperators();
  byId("filter").addEventListener("submit", (event) => {
    event.preventDefault();
    change((params) => params.append(`${operator.value}.${column.value}`, value.value));
    value.value = "";
    document.activeElement.blur();
  });
}

export function drawFilters() {
  const params = view();
  if (document.activeElement !== byId("search")) byId("search").value = params.get("q") ?? "";
  for (const key of ["finding", "decision"]) byId(key).value = params.get(key) ?? "";
  const chips = [...params].map(([key, value]) => {
    const [, operator, column] = key.match(/^(\w+)\.(.*)$/s) ?? [];
    const attributes = { type: "button", title: "Remove this filter", click: () => change((now) => now.delete(key, value)) };
    return OPERATORS[operator] && tag("button", attributes, `${label(column)} ${OPERATORS[operator]} `, tag("bdi", {}, value || "empty"), " ×");
  });
  fill(byId("chips"), chips);
}
