"""The schema of `axon.toml` and of agent files."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

# A type's `description` is the example that an error shows for a value that does not fit.
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(gt=0)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
_DURATION = r"^[0-9]{1,9}(\.[0-9]+)? ?([smhdw]|(second|minute|hour|day|week)s?)$"
Duration = Annotated[str, Meta(pattern=_DURATION, description='"90m", "12h" or "7d"')]
Rate = Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,11} ?/ ?(second|minute|hour|day)$", description='"10/hour"')]
Origin = Annotated[
    str, Meta(pattern=r"^(\*|[a-z-]+://[^/*A-Z ]+)$", description='"https://app.example.com", with no path')
]
Host = Annotated[
    str,
    Meta(
        pattern=r"^([^/:\s]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*)$",
        description='"example.com", with no port or path',
    ),
]
# A path or a rule that is mistyped in one of these ways would match nothing, and so a `deny` would do nothing.
# The `%s` takes the further mistakes that each type refuses.
_NO_TYPOS = r"^(?!\s|.*(\s$|[\\\t\u00a0\u200b-\u200f\u2018-\u201f\ufeff]|%s))"
Place = Annotated[
    str, Meta(pattern=_NO_TYPOS % r"\{[^}]*, ", description='"docs/a.md", with no backslash or stray space')
]
PathRule = Annotated[
    str,
    Meta(
        pattern=_NO_TYPOS % r", |\$[A-Z{]",
        description='"data/*.{pem,key}", with no backslash, stray space or $VARIABLE. A ? stands for any character',
    ),
]
CommandRule = Annotated[
    str,
    Meta(
        pattern=r"^(?!.*(:\*$|[\u200b-\u200f\ufeff]))",
        description='"git push *". For a word that goes on after a colon, write "npm run build:* *"',
    ),
]
VariablePattern = Annotated[
    str, Meta(pattern=r"^[A-Za-z_*][\w.*-]*$", description='the name of a variable, "DB_LOGIN" or "ACME_*"')
]
Probability = Annotated[float, Meta(ge=0, le=1)]
StopSequences = Annotated[tuple[Annotated[str, Meta(min_length=1, max_length=256)], ...], Meta(max_length=16)]
LOOPBACK = ("127.0.0.1", "localhost", "::1")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Files(Struct, frozen=True):
    """`[policy.fs]`: the paths that tools may read and write."""

    read: tuple[PathRule, ...] | None = None
    write: tuple[PathRule, ...] | None = None
    deny: tuple[PathRule, ...] = ()


class Processes(Struct, frozen=True):
    """`[policy.process]`: the commands that may be run."""

    allow: tuple[str, ...] | None = None
    deny: tuple[CommandRule, ...] = ()


class Network(Struct, frozen=True):
    """`[policy.network]`: the hosts that may be reached."""

    allow: tuple[Host, ...] | None = None
    deny: tuple[Host, ...] = ()
    private: tuple[Host, ...] = ()


class Code(Struct, frozen=True):
    """The limits of one piece of a model's code. Time spent in tools does not count."""

    seconds: Annotated[float, Meta(gt=0, le=3600)] = 30
    memory_mb: Annotated[int, Meta(gt=0, le=1 << 20)] = 256


class Policy(Struct, frozen=True):
    """`[policy]`: which tool calls are allowed, denied or asked about."""

    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    confirm: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    rate: dict[str, Rate] = {}
    fs: Files = Files()
    process: Processes = Processes()
    network: Network = Network()


class Budget(Struct, frozen=True, omit_defaults=True):
    """`[budget]`: the limits of a run. 0 is no limit."""

    max_tokens: Count = 0
    max_cost_usd: Amount = 0
    max_seconds: Amount = 0
    max_tool_calls: Count = 0

    def tightened(self, other: "Budget") -> "Budget":
        """The stricter of the two budgets, limit by limit."""
        return self._combined(other, _stricter)

    def overridden(self, other: "Budget") -> "Budget":
        """This budget, with each limit that `other` sets in place of its own."""
        return self._combined(other, lambda old, new: new or old)

    def _combined(self, other: "Budget", choose: Callable[[Any, Any], Any]) -> "Budget":
        limits = map(choose, astuple(self), astuple(other))
        return Budget(*limits)


def _stricter(first: float, second: float) -> float:
    if first and second:
        return min(first, second)
    return first or second or 0


class Approvals(Struct, frozen=True):
    """`[approvals]`: how a waiting approval is announced, and when it expires."""

    notify: str | None = None
    expires: Duration | None = None


class Questions(Struct, frozen=True):
    """`[questions]`: how a stored question is announced."""

    notify: str | None = None


class Price(Struct, frozen=True):
    """A model's price, in dollars for a million tokens."""

    input: Amount | None = None
    output: Amount | None = None
    cache_read: Amount | None = None
    cache_write: Amount | None = None


class Retry(Struct, frozen=True):
    """`[retry]`: how often and how soon a failure is retried, and when a silent model counts as failed."""

    max_retries: Count = 2
    backoff: Literal["exponential", "linear", "fixed"] = "exponential"
    initial_delay_ms: Count = 500
    max_delay_ms: Count = 30_000
    first_token_timeout_ms: Positive = 600_000
    idle_timeout_ms: Positive = 180_000

    def delay(self, retries: int) -> float:
        """Seconds to wait, when there have been `retries` already."""
        from random import uniform

        if self.backoff == "exponential":
            factor = 2.0 ** min(retries, 32)
        elif self.backoff == "linear":
            factor = retries + 1.0
        else:
            factor = 1.0
        seconds = min(self.initial_delay_ms * factor, self.max_delay_ms) / 1000
        jitter = uniform(0.75, 1) if self.backoff == "exponential" else 1
        return seconds * jitter


class Params(Struct, frozen=True):
    """`[params]`: what is sent with each model request."""

    temperature: Annotated[float, Meta(ge=0)] | None = None
    max_tokens: Count = 0
    reasoning_effort: str | None = None
    cache_enabled: bool = True
    extra: dict[str, Any] = {}
    top_p: Probability | None = None
    stop: StopSequences = ()


class ProviderSettings(Struct, frozen=True):
    """`[providers.NAME]`: where a provider is, its protocol and its key."""

    base_url: str | None = None
    api: Literal["chat", "messages", "responses", "ollama"] | None = None
    engine: str | None = None  # A user's own engine, as "module:Class". It takes the place of `api`.
    api_key: str | None = None
    headers: dict[str, str] = {}
    max_concurrency: Positive | None = None  # Of requests to all its models, from one process.
    rate: Rate | None = None  # Likewise.
    region: str | None = None
    # How OpenRouter names the app in its rankings.
    referer: str | None = None
    title: str | None = None
    categories: str | None = None


class Memory(Struct, frozen=True):
    """`[memory]`: what an agent remembers of its earlier runs."""

    enabled: bool = False
    path: Place = ""
    last_n: Count = 0
    max_entries: Count = 0


class Artifacts(Struct, frozen=True):
    """`[artifacts]`: the folder for the files that an agent produces."""

    enabled: bool = False
    dir: Place = ""


class SubAgents(Struct, frozen=True):
    """`[sub_agents_config]`: the limits on delegating to other agents."""

    max_depth: Annotated[int, Meta(ge=0, le=5)] = 0  # 0 is 3, as in Axe.
    parallel: bool = True  # It holds for all the calls of a reply, and not only for those of sub-agents.
    timeout: Amount = 0


class McpServer(Struct, frozen=True):
    """`[[mcp_servers]]`: an MCP server, given by a command or a URL."""

    name: Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$", description='"my_tools"')] = ""
    transport: Literal["stdio", "sse", "streamable-http"] | None = None
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    timeout: Annotated[float, Meta(gt=0, le=1e9)] = 300


class Server(Struct, frozen=True):
    """`[server]`: the address and the limits of `axon serve`."""

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 3141
    cors_origins: tuple[Origin, ...] = ()
    rate: Rate = "1200/minute"
    max_body_bytes: Positive = 10 << 20
    max_runs: Positive = 1000
    max_runs_each: Positive = 100
    drain_seconds: Annotated[float, Meta(ge=0)] = 5
    ping_seconds: Annotated[float, Meta(gt=0)] = 15
    principal_entries: tuple[str, ...] = ("user:message", "axon:agent:message*")
    principal_agents: tuple[str, ...] = ()  # Those that a principal may use through `/v1`.


class Agent(Struct, frozen=True):
    """An agent's file: its model, prompt, tools and limits."""

    name: str = ""
    description: str = ""
    model: str | None = None
    fallback_models: tuple[str, ...] = ()
    context_window: Annotated[int, Meta(ge=1000)] | None = None
    system_prompt: str | None = None
    skill: str = ""
    files: tuple[Place, ...] = ()
    workdir: str = ""
    tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    mode: Literal["tools", "code"] = "tools"
    code: Code = Code()
    max_turns: Positive = 50  # The most replies of the model in one turn.
    params: Params = Params()
    retry: Retry = Retry()
    policy: Policy = Policy()
    budget: Budget = Budget()
    timeout: Amount = 0
    stream: bool = False
    allowed_hosts: tuple[Host, ...] = ()
    memory: Memory = Memory()
    artifacts: Artifacts = Artifacts()
    sub_agents: tuple[str, ...] = ()
    sub_agents_config: SubAgents = SubAgents()
    mcp_servers: tuple[McpServer, ...] = ()


class Guide(Struct, frozen=True):
    """What a newcomer should run: to get the context, to check a change, and to hand it over."""

    context: str | tuple[str, ...] = ()
    check: str | tuple[str, ...] = ()
    handoff: str | tuple[str, ...] = ()


class Mcp(Struct, frozen=True):
    """`[mcp]`: what Axon offers to outside agents as an MCP server."""

    offer: tuple[str, ...] = ("*",)


class Otel(Struct, frozen=True):
    """`[otel]`: the export of traces through OpenTelemetry."""

    enabled: bool | None = None  # By default, if the environment names a collector.
    content: bool = False


class SecretRules(Struct, frozen=True):
    """Variables to mask, and to leave alone, whatever Axon would make of them. `add` wins."""

    add: tuple[VariablePattern, ...] = ()
    exempt: tuple[VariablePattern, ...] = ()


class Schedule(Struct, frozen=True):
    """`[[schedules]]`: a script that runs at the times of a cron expression."""

    script: str = ""
    cron: str = ""
    args: dict[str, Any] = {}
    timezone: str = "UTC"
    name: str = ""
    thread: str | None = None
    timeout: Amount = 0
    catch_up: Duration = "1h"
    principal: str | None = None
    context: dict[str, Any] = {}


class Worker(Struct, frozen=True):
    """`[worker]`: the limits of `axon worker`."""

    concurrency: Annotated[int, Meta(gt=0, le=1000)] = 20
    drain_seconds: Annotated[float, Meta(ge=0, le=1e6)] = 25


class Eval(Struct, frozen=True):
    """`[eval]`: the model that `axon.judge` asks. By default it is the project's."""

    judge_model: str | None = None


class UserSettings(Struct, frozen=True):
    """`config.toml` in the user's folder."""

    providers: dict[str, ProviderSettings] = {}
    prices: dict[str, Price] = {}


class Settings(Agent, frozen=True):
    """`axon.toml`: the default agent, and what holds for the whole project."""

    tools: tuple[str, ...] = ("*",)
    skills: tuple[str, ...] = ("*",)
    providers: dict[str, ProviderSettings] = {}
    prices: dict[str, Price] = {}
    approvals: Approvals = Approvals()
    questions: Questions = Questions()
    server: Server = Server()
    modules: tuple[str, ...] = ()
    guide: Guide = Guide()
    mcp: Mcp = Mcp()
    otel: Otel = Otel()
    secrets: SecretRules = SecretRules()
    worker: Worker = Worker()
    eval: Eval = Eval()
    schedules: tuple[Schedule, ...] = ()


def read_duration(duration: str) -> float:
    """The seconds in a `Duration`."""
    unit = duration.lstrip("0123456789. ")
    return float(duration.removesuffix(unit)) * _SECONDS[unit[0]]


def read_rate(rate: str) -> tuple[int, int]:
    """The count that a `Rate` allows, and its period in seconds."""
    count, _, unit = rate.partition("/")
    return int(count), _SECONDS[unit.strip()[0]]
