"""The prompt of `axon chat`: its keys, history and completions."""

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.shortcuts import CompleteStyle

from axon.runtime.open_project import OpenProject
from axon.store.state_folder import make_private

KEYS_HELP = (
    "Enter sends. During a turn, the message steers that turn.\n"
    "Alt-Enter, Ctrl-J or a \\ at the end starts a new line.\n"
    "Start with // to send a /."
)


class _RedactedHistory(FileHistory):
    """What has been typed, in a private file of the project's state folder, with secrets redacted."""

    def __init__(self, project: OpenProject) -> None:
        make_private(project.state)
        path = project.state / "chat-history"
        path.touch(0o600)
        super().__init__(path)
        self._redact = project.secrets.redact

    def store_string(self, string: str) -> None:
        super().store_string(self._redact(string))


def open_prompt(project: OpenProject, completions: list[str]) -> PromptSession[str]:
    keys = KeyBindings()
    keys.add("enter")(_send_or_continue)
    keys.add("c-j")(_new_line)
    keys.add("escape", "enter")(_new_line)
    may_be_replaced = "on_input" in project.turn_services.load_hooks()  # What is typed must then stay off the disk.
    return PromptSession(
        history=InMemoryHistory() if may_be_replaced else _RedactedHistory(project),
        multiline=True,
        key_bindings=keys,
        prompt_continuation="  ",
        completer=WordCompleter(completions, sentence=True),
        complete_style=CompleteStyle.READLINE_LIKE,
        complete_while_typing=False,
    )


def _send_or_continue(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if buffer.document.is_cursor_at_the_end and buffer.text.endswith("\\"):
        buffer.delete_before_cursor()
        _new_line(event)
    else:
        buffer.validate_and_handle()


def _new_line(event: KeyPressEvent) -> None:
    event.current_buffer.newline(copy_margin=False)
