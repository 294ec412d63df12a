"""Checks a person's answer against its question, before it is stored."""

from contextlib import suppress
from typing import Any

import msgspec

from axon.contracts.validator import StoredSchemaValidator, ValidationError
from axon.core.entries import AnswerGiven
from axon.core.errors import InputError, TooLarge, clip, suggest
from axon.core.json import to_json, to_jsonable
from axon.store.waiting.events import LARGEST_DATA
from axon.store.waiting.questions import StoredQuestion

_WORDS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


def checked_answer(question: StoredQuestion, value: Any, *, by: str) -> AnswerGiven:
    """The entry for an answer. It raises `InputError` for one that does not fit the question."""
    if question.schema is None:
        if value not in question.options:
            raise InputError(f"{clip(repr(value), 80)} is not an option. {suggest(str(value), question.options)}")
        return AnswerGiven(question.id, by, option=question.options.index(value))
    data = to_jsonable(value)
    if len(to_json(data)) > LARGEST_DATA:
        raise TooLarge(f"The answer to {question.id} is over {LARGEST_DATA:,} bytes. Give a shorter one.")
    try:
        StoredSchemaValidator(question.schema).convert(data)
    except ValidationError as error:
        raise InputError(f"That does not answer the question {question.id}: {error}.") from None
    return AnswerGiven(question.id, by, value=data)


def read_typed(schema: dict[str, Any] | None, text: str) -> Any:
    """The value that a person means by what they typed: the text itself if that fits, and otherwise its JSON."""
    if schema is None:
        return text
    if schema.get("type") == "boolean":
        return _WORDS.get(text.strip().lower(), text)
    with suppress(ValidationError):
        return StoredSchemaValidator(schema).convert(text)
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text
