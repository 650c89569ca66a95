// A browser can be set to refuse storage. A value then lasts until the page is closed.

export function stored(area, key) {
  let value = null;
  try {
    value = window[area].getItem(key);
  } catch {
    // Start without it.
  }
  return {
    get: () => value,
    set(next) {
      value = next;
      try {
        if (next === null) window[area].removeItem(key);
        else window[area].setItem(key, next);
      } catch {
        // It stays in memory.
      }
    },
  };
}
