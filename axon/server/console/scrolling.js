// Keeps a conversation's end in view as it grows, until its reader scrolls up.

const NEAR_PIXELS = 60;

export function pinToEnd(element) {
  let isPinned = true;
  let lastTop = 0;
  element.addEventListener("scroll", () => {
    const { scrollHeight, scrollTop, clientHeight } = element;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < NEAR_PIXELS;
    isPinned = isAtEnd || (isPinned && scrollTop >= lastTop);
    lastTop = scrollTop;
  });

  function pin() {
    isPinned = true;
    element.scrollTop = element.scrollHeight;
  }

  const sizes = new ResizeObserver(() => isPinned && pin());
  sizes.observe(element);
  sizes.observe(element.firstChild);

  /** Runs an action that adds to the top, and leaves in view what was there. */
  async function keepingPlace(action) {
    const below = element.scrollHeight - element.scrollTop;
    isPinned = false;
    await action();
    element.scrollTop = element.scrollHeight - below;
  }

  return { element, pin, keepingPlace };
}
