"""Sum up the notes that are new or changed, and publish that once it is approved. Made for cron."""

from datetime import date
from pathlib import Path

# It can stop for an approval or a crash, and go on later. It then runs from the top again, and all that
# it awaited before comes from the log. So whatever can change, such as files or the date, goes in a step.
DURABLE = True
# While one run is going on or waits for approval, another is skipped. It would publish the same notes again.
EXCLUSIVE = True

SEEN = Path("data/digest.seen")


def new_notes(inbox: Path) -> dict[str, str]:
    """The text of each note, by its version and name."""
    seen = SEEN.read_text("utf-8").splitlines() if SEEN.exists() else []
    notes = {}
    for path in sorted(inbox.iterdir()):
        key = f"{path.stat().st_mtime_ns} {path.name}"
        if key not in seen and path.suffix in (".md", ".txt"):
            notes[key] = path.read_text("utf-8-sig", "replace")
    return notes


def remember(keys: list[str]) -> None:
    with SEEN.open("a", encoding="utf-8") as file:
        file.writelines(f"{key}\n" for key in keys)


async def main(inbox: Path = Path("data/inbox")) -> None:
    """
    Args:
        inbox: The folder of .md and .txt notes.
    """
    notes = await axon.step("read the notes", new_notes, inbox)
    if not notes:
        return
    lines = [f"## {await axon.step('today', date.today)}"]
    for key, note in notes.items():
        prompt = await axon.prompt("digest", note=note)
        result = await axon.request(prompt, agent="summarizer", fresh=True)
        lines.append(f"- {key.partition(' ')[2]}: {' '.join(result.text.split())}")
    print(await publish("\n".join(lines)))
    await axon.step("remember the notes", remember, list(notes))
