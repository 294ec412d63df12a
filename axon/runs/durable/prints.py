"""Keeps a replay from printing the same lines twice."""

from collections import Counter


class PrintedBefore:
    """The lines that a script has printed in earlier processes. Each hides one equal line of the replay."""

    def __init__(self, pieces: list[str]) -> None:
        *lines, self._unended = "".join(pieces).split("\n")
        self._lines = Counter(lines)
        self._held: list[str] = []  # The start of a line, which cannot be compared until it has ended.

    def without_repeats(self, text: str) -> str:
        """What is to be shown of `text`, now."""
        if not (self._lines or self._unended):
            return text
        *ends, rest = text.split("\n")
        shown = []
        for end in ends:
            line = self._take_held() + end
            if line not in self._lines:
                shown.append(self._after_unended(line) + "\n")
            elif self._lines[line] > 1:
                self._lines[line] -= 1
            else:
                del self._lines[line]
        if self._lines or self._unended:
            self._held.append(rest)
        else:
            shown.append(rest)
        return "".join(shown)

    def stop(self) -> str:
        """From here on, all is new. It returns what was held back."""
        held = self._after_unended(self._take_held())
        self._lines.clear()
        self._unended = ""
        return held

    def _take_held(self) -> str:
        held = "".join(self._held)
        self._held.clear()
        return held

    def _after_unended(self, line: str) -> str:
        """The part of a line that an earlier process had not yet printed when it stopped."""
        if not line.startswith(self._unended):
            return line
        rest = line.removeprefix(self._unended)
        self._unended = ""
        return rest
