// Where the page is: run, view, step (`at`) and tab. It lives in the URL's fragment, so every place has a link.

export function here() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function href(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value != null))}`;
}

/** `quietly` leaves no entry in the browser's history: walking through steps by key would fill it. */
export function go(place, { quietly = false } = {}) {
  if (quietly) location.replace(href(place));
  else location.hash = href(place);
}

/** Storage can be forbidden, most often to a page opened from a file. */
export function remembered(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`gitstate-${name}`, value);
    return localStorage.getItem(`gitstate-${name}`);
  } catch {
    return value ?? null;
  }
}
