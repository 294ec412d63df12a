"""Finds what is to blame for a failed request, and says what the user can do about it."""

from axon.core.errors import ContextOverflow, ProviderError
from axon.core.messages import Assistant, ToolResults, User
from axon.engines.base import ModelRequest
from axon.models.registry import Model


def files_are_to_blame(request: ModelRequest) -> bool:
    """Whether most of a request's bytes are the files of one message, or those that have had no reply."""
    total = len(request.system)
    largest = 0
    unanswered = 0
    for message in request.messages:
        if isinstance(message, ToolResults):
            total += sum(len(result.text) for result in message.items)
            continue
        total += len(message.text)
        if isinstance(message, Assistant):
            unanswered = 0
        elif isinstance(message, User):
            size = sum(len(file.data) for file in message.attachments)
            total += size
            unanswered += size
            largest = max(largest, size)
    return max(largest, unanswered) > total / 2


def remedy(model: Model, error: ProviderError) -> str:
    """A sentence or two for the end of an error's message. It is empty if there is no advice to give."""
    if isinstance(error, ContextOverflow):
        return _overflow_remedy(error)
    if error.problem == "blocked":
        return "A gateway or firewall blocked the request, for what it holds or for where it came from."
    is_about_key = error.status == 401 or (error.status == 403 and not error.problem)
    if is_about_key and model.key_source:
        return f"Check the key in {model.key_source}."
    if error.status == 404:
        return "Check the model's name and the provider's base URL."
    if error.status and 300 <= error.status < 400:
        return "Axon follows no redirect, as it would carry the key along. Correct the provider's base URL."
    return ""


def _overflow_remedy(error: ContextOverflow) -> str:
    if error.problem == "over_rate_limit":
        return (
            "The request alone is over the rate limit, so no wait would help. "
            "Send less, lower params.max_tokens, or have the limit raised."
        )
    if error.problem == "refused_file":
        return "The attached files are too large for it. Send smaller or fewer files."
    return "The message or its thread is too long for it. Send less, or start a new thread."
