// A region is one tab stop however many items it has. The arrow keys move among them.

/** Enter and Space click the focused item, and Escape calls `dismiss`. */
export function navigate(region, selector, label, dismiss) {
  region.tabIndex = 0;
  region.setAttribute("role", "group");
  region.setAttribute("aria-label", `${label}. Use the arrow keys to move.`);
  // A click gives the focus to the region, and not to the item.
  let clicked = null;
  region.addEventListener("click", (event) => (clicked = event.target.closest(selector)));
  region.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const current = event.target.closest(selector);
    if (event.key.startsWith("Arrow")) {
      const items = [...region.querySelectorAll(selector)].filter((item) => item.offsetParent);
      const start = current ?? items.find((item) => item === clicked);
      const next = start ? neighbour(items, start, event.key) : firstInSight(items, region);
      next?.setAttribute("tabindex", -1);
      next?.focus();
    } else if (current && (event.key === "Enter" || event.key === " ")) {
      current.click();
    } else if (event.key === "Escape") {
      dismiss();
    } else {
      return;
    }
    // The notebook has its own uses for all of these keys.
    event.preventDefault();
    event.stopPropagation();
  });
}

/** Call before redrawing `parent`. Returns a function that gives the focus to the item now in its place. */
export function rememberFocus(parent) {
  const path = [];
  for (let item = document.activeElement; item !== parent && parent.contains(item); item = item.parentElement) {
    path.unshift([...item.parentElement.children].indexOf(item));
  }
  return () => {
    if (!path.length || document.activeElement !== document.body) return;
    const heir = path.reduce((item, at) => item?.children[at], parent);
    if (heir?.tabIndex < 0) heir.setAttribute("tabindex", -1);
    (heir ?? parent.closest("[tabindex]"))?.focus({ preventScroll: true });
  };
}

const box = (item) => item.getBoundingClientRect();

function firstInSight(items, region) {
  return items.find((item) => box(item).top >= box(region).top);
}

function neighbour(items, current, key) {
  const at = items.indexOf(current);
  if (key === "ArrowLeft") return items[at - 1];
  if (key === "ArrowRight") return items[at + 1];
  const from = box(current);
  const nearest =
    key === "ArrowDown"
      ? items.slice(at + 1).find((item) => box(item).top >= from.bottom - 1)
      : items.slice(0, at).findLast((item) => box(item).bottom <= from.top + 1);
  if (!nearest) return undefined;
  const offset = (item) => Math.abs(box(item).left - from.left);
  const row = items.filter((item) => Math.abs(box(item).top - box(nearest).top) < 2);
  return row.reduce((best, item) => (offset(item) < offset(best) ? item : best));
}
