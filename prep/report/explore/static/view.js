// The view: search, filters, order, page and open row. It lives in the address, after the #.

export const view = () => new URLSearchParams(location.hash.slice(1));

/** Changes the address, and leaves drawing to the caller. */
export function updateUrl(edit, addToHistory = false) {
  const params = view();
  edit(params);
  history[addToHistory ? "pushState" : "replaceState"](null, "", `${location.pathname}${location.search}#${params}`);
}

/** Changes the view and has it drawn, from the first page unless `edit` sets another. */
export function change(edit, addToHistory = true) {
  updateUrl((params) => {
    params.delete("page");
    edit(params);
  }, addToHistory);
  dispatchEvent(new Event("hashchange"));
}

export function setOrDelete(params, key, value) {
  if (value) params.set(key, value);
  else params.delete(key);
}

/** Adds a value to a key that may have several, or takes it away. `defaults` stands in while the key has none. */
export function toggle(params, key, value, defaults = []) {
  const old = params.has(key) ? params.getAll(key) : defaults;
  const values = old.includes(value) ? old.filter((each) => each !== value) : [...old, value];
  params.delete(key);
  for (const each of values.length || !defaults.length ? values : [""]) params.append(key, each);
}
