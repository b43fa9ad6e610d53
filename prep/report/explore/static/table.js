// One page of rows.
import { byId, fill, tag } from "./dom.js";
import { change, view } from "./view.js";
import { count, decisionPill, label, length, plural, formatValue } from "./wording.js";

const TEXT_COLUMNS = ["text", "hypothesis", "eval.hypothesis", "eval.reference", "row.detail"];

/** Up, then down, then the order that the page opened with. */
function sortBy(column, order) {
  change((params) => {
    if (order === `-${column}` && params.has("sort")) params.delete("sort");
    else params.set("sort", order === column ? `-${column}` : column);
  });
}

function cell(row, column) {
  const value = column === "text" ? (row.decision.text ?? row.values.text) : row.values[column];
  if (column === "text" && value == null && row.reason) return tag("span.comment", {}, row.detail);
  const written = column === "duration" && value != null ? value.toFixed(2) : formatValue(value);
  return tag(column === "id" ? "code" : "span", { dir: TEXT_COLUMNS.includes(column) ? "auto" : null, title: value }, written);
}

export function drawTable(page, about, open) {
  const kind = (column) => (TEXT_COLUMNS.includes(column) ? "text" : about.columns[column] === "number" ? "number" : "");
  const heads = page.columns.map((column) => {
    const order = page.sort === column ? "ascending" : page.sort === `-${column}` ? "descending" : null;
    return tag(`th.${kind(column)}`, { "aria-sort": order }, tag("button", { click: () => sortBy(column, page.sort) }, label(column)));
  });
  const lines = page.rows.map((row) => {
    const pill = decisionPill(row.decision) ?? (row.reason && tag("span.pill.note", { title: `Rejected: ${row.detail}` }, row.reason));
    const cells = page.columns.map((column) => tag(`td.${kind(column)}`, {}, cell(row, column)));
    const attributes = { "data-row": row.number, "aria-selected": `${row.number}` === view().get("row"), click: () => open(row.number) };
    return tag(`tr.${row.decision.kind}`, attributes, cells, tag("td", {}, pill));
  });
  fill(byId("rows"), tag("thead", {}, tag("tr", {}, heads, tag("th"))), tag("tbody", {}, lines));
  fill(byId("count"), page.total ? plural(page.total, "row") : "No row matches", page.seconds > 0 && ` · ${length(page.seconds)}`);
  fill(byId("page"), `${count(page.page)} of ${count(page.pages)}`);
  for (const [id, to] of [["previous-page", page.page - 1], ["next-page", page.page + 1]]) {
    byId(id).disabled = to < 1 || to > page.pages;
    byId(id).onclick = () => change((params) => params.set("page", to));
  }
}
