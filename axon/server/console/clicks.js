// Makes a double-click one action.
//
// The first click often replaces its control: Send becomes Stop, and one question's buttons give way to the next's.
// So the guard belongs to the page and not to a control, and no control has to ask for it.

const CONTROLS = "button, a, summary, input[type=checkbox]";
const DOUBLE_TAP_MS = 400;
const DOUBLE_TAP_PIXELS = 24;

let lastTap = null;

/** Whether a click continues the one before it. Some browsers count the clicks of a mouse, but not taps. */
function isRepeat(click) {
  if (click.pointerType !== "touch") return click.detail > 1;
  const previous = lastTap;
  lastTap = click;
  if (!previous || click.timeStamp - previous.timeStamp > DOUBLE_TAP_MS) return false;
  return Math.hypot(click.clientX - previous.clientX, click.clientY - previous.clientY) < DOUBLE_TAP_PIXELS;
}

/** A held Enter key clicks again and again. */
const isHeldEnter = (keydown) => keydown.repeat && keydown.key === "Enter";

export function ignoreRepeatedClicks() {
  const ignoreIf = (test) => (event) => {
    if (!test(event) || !event.target.closest?.(CONTROLS)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  addEventListener("click", ignoreIf(isRepeat), { capture: true });
  addEventListener("keydown", ignoreIf(isHeldEnter), { capture: true });
}
