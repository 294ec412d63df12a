"""The model `mock`, which says the last user message back."""

import re

from axon.core.messages import User
from axon.engines.base import Listener, ModelRequest, ModelResponse


class MockEngine:
    async def stream(self, turn: ModelRequest, listener: Listener) -> ModelResponse:
        text = next(message.content for message in reversed(turn.messages) if isinstance(message, User))
        for word in re.finditer(r"\S+\s*|\s+", text):
            listener.text(word[0])
        return ModelResponse(text)
