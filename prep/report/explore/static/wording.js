// Values and names as the page writes them.
import { tag } from "./dom.js";

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const label = (column) => column.replace(/^row\./, "");

export function formatValue(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return `${value ?? ""}`;
  return `${Math.abs(value) < 1 ? Number(value.toPrecision(3)) : Number(value.toFixed(2))}`;
}

export function length(seconds) {
  if (seconds >= 3600) return `${count(Number((seconds / 3600).toFixed(1)))} h`;
  return seconds >= 60 ? `${(seconds / 60).toFixed(1)} min` : `${seconds.toFixed(1)} s`;
}

const DECISIONS = { keep: ["clean", "keep"], edit: ["warning", "edited"], drop: ["error", "drop"] };

export function decisionPill(decision) {
  const [tone, words] = DECISIONS[decision.kind] ?? [];
  return tone && tag(`span.pill.${tone}`, {}, words);
}
