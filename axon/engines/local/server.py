"""`local/`: llama.cpp's server, inside this process."""

import os
import secrets
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from axon.core.errors import ConfigError, ProviderError, suggest
from axon.core.project.folder import working_folder
from axon.core.to_thread import in_thread
from axon.engines.protocols.openai_chat import ChatEngine
from axon.engines.providers import Endpoint, Provider

if TYPE_CHECKING:
    from axon.engines.transport.http import Http

NAMED = {"small": "HuggingFaceTB/SmolLM2-360M-Instruct", "medium": "HuggingFaceTB/SmolLM2-1.7B-Instruct"}
CONTEXT_TOKENS = 8192
MODEL_INFO = {"max_input_tokens": CONTEXT_TOKENS}
INSTALL = f"{sys.executable} -m pip install 'axon-runtime[local]'"


def check(model: str) -> None:
    """Raises `ConfigError` if `local/MODEL` names nothing, or the packages that run it are missing."""
    if model not in NAMED and not model.lower().endswith(".gguf"):
        raise ConfigError(
            f"There is no model 'local/{model}'. {suggest(f'local/{model}', [f'local/{name}' for name in NAMED])} "
            "A GGUF file is local/PATH.gguf, or local/OWNER/REPOSITORY/FILE.gguf on Hugging Face."
        )
    if model not in NAMED and not _on_hub(model) and not _file(model).is_file():
        raise ConfigError(f"The model 'local/{model}' names {_file(model)}, which is not a file.")
    if not installed():
        raise ConfigError(f"local/{model} needs Axon's 'local' extra. Install it with:\n  {INSTALL}")


def installed() -> bool:
    return all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub")))


async def start(name: str, model: str, http: "Http") -> ChatEngine:
    """Starts a server for a model, after downloading it if need be, and returns its engine."""
    key = secrets.token_urlsafe()  # Or else any program or web page on this machine could use the server.
    server = await in_thread(_serve, model, key)
    provider = Provider(f"{server.listening_address}/v1", json_schema=True)
    endpoint = Endpoint(name=name, model=model, provider=provider, base_url=provider.base_url, key=key)
    return _LocalEngine(server, endpoint, http)


class _LocalEngine(ChatEngine):
    """A Chat Completions engine that keeps its own server alive."""

    def __init__(self, server: Any, endpoint: Endpoint, http: "Http") -> None:
        super().__init__(endpoint, http)
        self._server = server  # It runs for as long as something refers to it.


def _file(model: str) -> Path:
    return working_folder() / Path(model).expanduser()


def _on_hub(model: str) -> bool:
    """Whether a name is OWNER/REPOSITORY/FILE on Hugging Face, and not a path on this machine."""
    if model.count("/") < 2 or model.startswith(("/", ".", "~")):
        return False
    return not _file(model.split("/")[0]).exists()


def _serve(model: str, key: str) -> Any:
    import xllamacpp

    from axon.engines.local import weights

    params = xllamacpp.CommonParams()
    if model in NAMED:
        path = weights.converted(NAMED[model])
        # Their own template ignores tools, and models this small follow one best when they do not sample.
        params.chat_template = Path(__file__).with_name("smollm.jinja").read_text()
        params.sampling.temp = 0
        params.n_predict = 1024
    elif _on_hub(model):
        path = weights.hub_file(model)
    else:
        path = _file(model)
    params.model.path = str(path)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.n_ctx = CONTEXT_TOKENS
    params.n_parallel = 1
    params.use_jinja = True
    params.ui = False
    params.warmup = False
    params.verbosity = -1
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # Its threads spin while they wait for each other, so one that shares a core with Python stalls them all.
    params.cpuparams.n_threads = max(1, min(cores - 1, 8))
    params.cpuparams_batch.n_threads = min(cores, 8)
    try:
        return xllamacpp.Server(params)
    except RuntimeError as error:
        raise ProviderError(f"llama.cpp cannot load {path}. Check that it is a whole GGUF file. {error}") from None
