"""Fits `[params]`, which all of an agent's models share, to the model that a request goes to."""

from msgspec.structs import replace

from axon.core.settings import Params
from axon.engines import claude
from axon.engines.base import ModelRequest
from axon.models.prices import ModelInfo
from axon.models.registry import Model

MAX_SENT_STOPS = 4  # OpenAI takes no more.


def without_unsupported_params(request: ModelRequest, model: Model) -> ModelRequest:
    """The request without the params that a model would refuse, or would be harmed by."""
    params = _fit_to_price_table(request.params, model.info)
    if params.top_p is not None and params.temperature is not None and claude.identify(model.name):
        params = _with_one_sampler(params)
    if params.stop:
        params = replace(params, stop=_stops_to_send(request, model.info))
    return request if params is request.params else request.replace(params=params)


def _fit_to_price_table(params: Params, info: ModelInfo) -> Params:
    """Leaves out what the price table says that a model lacks. An unlisted model gets it all."""
    if "litellm_provider" not in info:
        return params
    if params.reasoning_effort and not _takes_effort(info, params.reasoning_effort):
        params = replace(params, reasoning_effort=None)
    has_sampler = params.temperature is not None or params.top_p is not None
    if has_sampler and not _takes_samplers(info, params):
        params = replace(params, temperature=None, top_p=None)
    return params


def _takes_effort(info: ModelInfo, effort: str) -> bool:
    if info.get(f"supports_{effort}_reasoning_effort") is False:
        return False
    return bool(info.get("supports_reasoning"))


def _takes_samplers(info: ModelInfo, params: Params) -> bool:
    if "reasoning_modes" in info:  # OpenAI's reasoning models take them only while they do not reason.
        return (params.reasoning_effort or info.get("default_reasoning_effort")) == "none"
    return info.get("supports_sampling_params") is not False


def _with_one_sampler(params: Params) -> Params:
    """Claude refuses `temperature` and `top_p` together. Either changes nothing when it is 1."""
    if params.temperature == 1 and params.top_p != 1:
        return replace(params, temperature=None)
    return replace(params, top_p=None)


def _stops_to_send(request: ModelRequest, info: ModelInfo) -> tuple[str, ...]:
    """The stop sequences that the provider is told of, so that it counts the reply exactly. Axon applies them all.

    A provider would also stop in the middle of a call or of its reasoning, and Anthropic refuses a blank sequence.
    """
    if request.tools or request.params.reasoning_effort or info.get("supports_reasoning"):
        return ()
    return tuple(sequence for sequence in request.params.stop if sequence.strip())[:MAX_SENT_STOPS]
