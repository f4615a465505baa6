// Periodically reloads the page's `data-live` region, and focuses the search field on "/".

const REFRESH_INTERVAL_MS = 3000;
const FETCH_TIMEOUT_MS = 10_000;
const LIVE_REGION_SELECTOR = "[data-live]";
const FOCUSABLE_SELECTOR = "a, button, [tabindex]";
const SCROLLABLE_SELECTOR = "[tabindex]";

/**
 * Replaces `oldRegion` with `newRegion`, and preserves the focus and each scroll position.
 * @param {Element} oldRegion
 * @param {Element} newRegion
 * @returns {void}
 */
function replaceRegion(oldRegion, newRegion) {
  const focused = [...oldRegion.querySelectorAll(FOCUSABLE_SELECTOR)].find((element) =>
    element.matches(":focus"),
  );
  const scrollPositions = [...oldRegion.querySelectorAll(SCROLLABLE_SELECTOR)].map((element) => ({
    left: element.scrollLeft,
    top: element.scrollTop,
  }));
  const focusIndex = focused ? findEquivalentControls(oldRegion, focused).indexOf(focused) : -1;
  oldRegion.replaceWith(newRegion);
  newRegion.querySelectorAll(SCROLLABLE_SELECTOR).forEach((element, index) => {
    element.scrollTo(scrollPositions[index] ?? { left: 0, top: 0 });
  });
  const replacement = focused && findEquivalentControls(newRegion, focused)[focusIndex];
  if (replacement instanceof HTMLElement) {
    replacement.focus({ preventScroll: true });
  }
}

/**
 * Returns the controls in `region` with the same target as `control`. Focus is restored only to
 * one of these, so that a refresh cannot move it to a control with a different effect.
 * @param {Element} region
 * @param {Element} control
 * @returns {Element[]}
 */
function findEquivalentControls(region, control) {
  const target = getControlTarget(control);
  return [...region.querySelectorAll(FOCUSABLE_SELECTOR)].filter(
    (element) => getControlTarget(element) === target,
  );
}

/**
 * Returns a link's URL, a button's form action, or the tag name of any other control.
 * @param {Element} control
 * @returns {string}
 */
function getControlTarget(control) {
  const formAction = control.closest("form")?.getAttribute("action");
  return control.getAttribute("href") ?? formAction ?? control.tagName;
}

/** @returns {boolean} whether the tab is hidden, text is selected, or a control is hovered */
function isRefreshSuspended() {
  return (
    document.hidden ||
    getSelection()?.isCollapsed === false ||
    document.querySelector(`${LIVE_REGION_SELECTOR} :is(a, button):hover`) !== null
  );
}

/** @returns {Promise<boolean>} false if the response has no live region, so the page is stale */
async function refreshLiveRegion() {
  if (isRefreshSuspended()) {
    return true;
  }
  const response = await fetch(location.href, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  if (response.status === 401) {
    location.reload();
  }
  const newDocument = new DOMParser().parseFromString(await response.text(), "text/html");
  const oldRegion = document.querySelector(LIVE_REGION_SELECTOR);
  const newRegion = newDocument.querySelector(LIVE_REGION_SELECTOR);
  if (oldRegion && newRegion && !isRefreshSuspended()) {
    replaceRegion(oldRegion, newRegion);
  }
  return Boolean(newRegion);
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !document.activeElement?.matches("input, select")) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

while (document.querySelector(LIVE_REGION_SELECTOR)) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
  const isUpToDate = await refreshLiveRegion().catch(() => false);
  document.getElementById("stale")?.toggleAttribute("hidden", isUpToDate);
}

export {};
