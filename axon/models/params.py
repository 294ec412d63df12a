"""Fits `[params]`, which all of an agent's models share, to the model that a request goes to."""

from msgspec.structs import replace

from axon.core.settings import Params
from axon.engines.base import ModelRequest
from axon.models.prices import ModelInfo


def without_unsupported_params(request: ModelRequest, info: ModelInfo) -> ModelRequest:
    """The request without the params that the price table says a model lacks. An unlisted model gets them all."""
    if "litellm_provider" not in info:
        return request
    params = request.params
    if params.reasoning_effort and not _takes_effort(info, params.reasoning_effort):
        params = replace(params, reasoning_effort=None)
    if params.temperature is not None and not _takes_temperature(info, params):
        params = replace(params, temperature=None)
    return request if params is request.params else request.replace(params=params)


def _takes_effort(info: ModelInfo, effort: str) -> bool:
    if info.get(f"supports_{effort}_reasoning_effort") is False:
        return False
    return bool(info.get("supports_reasoning"))


def _takes_temperature(info: ModelInfo, params: Params) -> bool:
    if "reasoning_modes" in info:  # OpenAI's reasoning models take one only while they do not reason.
        return (params.reasoning_effort or info.get("default_reasoning_effort")) == "none"
    return info.get("supports_sampling_params") is not False
