"""The model `mock`, which says the last user message back."""

import re

from axon.core.messages import User
from axon.engines.base import Listener, ModelRequest, ModelResponse


class MockEngine:
    """An engine that streams the last user message back, a word at a time."""

    async def stream(self, request: ModelRequest, listener: Listener) -> ModelResponse:
        text = next(message.content for message in reversed(request.messages) if isinstance(message, User))
        for word in re.finditer(r"\S+\s*|\s+", text):
            listener.text(word[0])
        return ModelResponse(text)
