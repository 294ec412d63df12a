"""How far a turn has come with its model: the replies so far, a paused reply, steers and schema repairs."""

from msgspec import Struct

from axon.contracts.validator import ValidationError
from axon.core.entries import ModelCall, Stop, UserMessage
from axon.core.errors import IncompleteReply, InvalidOutput
from axon.store.scheduling import waiting_messages
from axon.turn.stages.prompter import Prompter
from axon.turn.stages.thread import HeldThread

MAX_REPAIRS = 2


class ModelReply(Struct, frozen=True, kw_only=True):
    """A reply as the loop sees it. Its text includes that of the paused replies which it continues."""

    model: str
    text: str
    calls: tuple[ModelCall, ...]
    stop: Stop
    refusal: str | None

    @property
    def is_final(self) -> bool:
        """Whether the model has nothing more to do."""
        return not self.calls and self.stop != "pause"

    def check_complete(self) -> None:
        """Raises if a final reply was refused or ran out of tokens."""
        if self.stop == "end":
            return
        if self.stop != "length":
            raise IncompleteReply.refused(self.model, self.text, self.refusal)
        message = f"{self.model} reached its token limit in mid-reply. Raise params.max_tokens, or ask for less."
        raise IncompleteReply(message, self.text, self.stop)


class Conversation:
    """The source of a turn's replies. A resumed turn first gets the stored reply that it stopped at."""

    def __init__(self, thread: HeldThread, prompter: Prompter, max_turns: int) -> None:
        run = thread.run
        self._run = run
        self._thread = thread
        self._prompter = prompter
        self._max_turns = max_turns
        self.replies = run.saved.replies
        self._repairs = sum(message.repair for message in run.saved.messages)
        self._stored_reply = run.saved.last_reply
        self._paused_text = ""
        self._is_paused = False

    @property
    def may_continue(self) -> bool:
        """Whether `max_turns` allows another reply. Repairs do not count against it."""
        return self._stored_reply is not None or self.replies < self._max_turns + self._repairs

    async def take_steers(self) -> None:
        """Lets waiting messages join the turn, if its next step is a new request to the model."""
        if self._stored_reply or self._is_paused:
            return
        run = self._run
        await run.log.join_commit(run)
        await run.flush()  # The request would do that anyway, and it shows whether a message has come.
        if self._thread.may_have_messages:
            await self._take_steers()

    async def take_late_steers(self) -> bool:
        """Whether a message has joined the turn after its final reply. If no reply is left, it starts the next."""
        return self.may_continue and await self._take_steers()

    async def _take_steers(self) -> bool:
        run = self._run
        self._thread.may_have_messages = False
        waiting = waiting_messages.in_thread(run.log, run.thread.id)
        if not waiting:
            return False
        from axon.turn.steering.reading import joining

        steers = joining(run, waiting)
        if steers:
            self._thread.deliver(steers)
            await run.flush()
            run.tree.services.threads.notify(run.thread.id)
        return bool(steers)

    async def next_reply(self) -> ModelReply:
        if self._stored_reply:
            text = self._run.saved.reply_text
            reply = self._stored_reply
            self._stored_reply = None
        else:
            text, reply = await self._prompter.ask(repairing=self._repairs > 0)
            self.replies += 1
        text = self._paused_text + text
        self._is_paused = reply.stop == "pause"
        self._paused_text = text if self._is_paused else ""
        return ModelReply(model=reply.model, text=text, calls=reply.calls, stop=reply.stop, refusal=reply.refusal)

    def ask_for_repair(self, error: ValidationError) -> None:
        """Tells the model why its answer does not fit `output=`, or raises if it has had all its chances."""
        if self._repairs >= MAX_REPAIRS:
            raise InvalidOutput(f"After {MAX_REPAIRS} repairs, the reply does not fit output=: {error}") from None
        self._repairs += 1
        self._run.emit(UserMessage(f"That does not fit the schema: {error}\nSend corrected JSON only.", repair=True))
