"""The functions of the `axon` global that scripts get. Each finds the current run through a context variable."""

import os
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

from axon.contracts.validator import validator_for
from axon.core.errors import ConfigError
from axon.core.json import canonical
from axon.runs import durable
from axon.runs.run import BaseRun
from axon.runs.scope import Scope, current_scope, item_of
from axon.runs.spec import RunSpec
from axon.runs.stream import Result, Stream, Subscribe, drain
from axon.runs.subscription import Subscription
from axon.runtime.api.principal import ReadOnlyContext
from axon.runtime.api.step import call_step, record_step
from axon.runtime.caller import current_caller, keeps_caller
from axon.runtime.open_project import current_project
from axon.runtime.start_script import output_codec, prepare_script
from axon.runtime.start_turn import Options, Text, describe_request, prepare_turn, request_identity
from axon.runtime.tool_proxy import ToolProxy
from axon.store.log import Thread
from axon.turn.loop import set_last_text

T = TypeVar("T")
Arguments = Mapping[str, Any] | None


@overload
async def request(prompt: Text, *, output: type[T], **options: Unpack[Options]) -> Result[T]: ...
@overload
async def request(prompt: Text, *, output: Any = None, **options: Unpack[Options]) -> Result[Any]: ...
@keeps_caller
async def request(prompt: Text, *, output: Any = None, **options: Unpack[Options]) -> Result[Any]:
    """Runs one turn, and returns when the model has given its final message."""
    return await drain(start_turn(prompt, output, options), _subscribe_for(options))


@overload
def stream(prompt: Text, *, output: type[T], **options: Unpack[Options]) -> Stream[T]: ...
@overload
def stream(prompt: Text, *, output: Any = None, **options: Unpack[Options]) -> Stream[Any]: ...
def stream(prompt: Text, *, output: Any = None, **options: Unpack[Options]) -> Stream[Any]:
    """Starts one turn, and returns its entries as they come."""
    return Stream(start_turn(prompt, output, options), subscribe=_subscribe_for(options))


@keeps_caller
async def prompt(name: str, vars: Mapping[str, object] | None = None, /, **more: object) -> str:
    """Renders `src/prompts/NAME.md`."""
    prompts = current_project().prompts
    variables = {**(vars or {}), **more}

    def render() -> Awaitable[str]:
        return prompts.render(prompts.get(name), variables)

    scope = current_scope.get()
    if scope and scope.replay:  # The file may change before a resume.
        return str(await record_step(f"prompt {name}", variables, render, is_prompt=True))
    return await render()


@overload
async def step(name: str, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T: ...
@overload
async def step(name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...
@keeps_caller
async def step(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` once and records the value, which a durable script gets again when it is resumed."""
    if not isinstance(name, str) or not callable(function):
        raise ConfigError('axon.step takes a name and a function, not its result: axon.step("now", time.time).')

    compute = partial(call_step, name, function, args, kwargs)
    return await record_step(name, [args, kwargs] if args or kwargs else None, compute, function=function)


class Scripts:
    """Runs another script, with the same thread, tools, policy and budget."""

    @keeps_caller
    async def request(self, name: str, args: Arguments = None, *, thread: str | None = None) -> Result[Any]:
        return await drain(start_script(name, args, thread=thread))

    def stream(self, name: str, args: Arguments = None, *, thread: str | None = None) -> Stream[Any]:
        return Stream(start_script(name, args, thread=thread))


scripts = Scripts()
tools: Any = ToolProxy("", lambda id: current_project().tools.by_id(id))


def root() -> Path:
    """The project's folder."""
    return current_project().root


def workdir() -> Path:
    """The folder that the current run's file tools and commands work in."""
    project = current_project()
    scope = current_scope.get()
    if scope:
        return Path(scope.run.workspace.workdir)
    return Path(project.current_launch().workdir or project.root)


def may_read(path: str | os.PathLike[str]) -> bool:
    """Whether the file rules let this run read a path. For a tool that walks a folder of its own accord."""
    scope = current_scope.get()
    if scope is None:
        raise ConfigError("axon.may_read works only inside a run.")
    return not scope.run.file_policy.check_read(scope.run.file_policy.resolve(path))


def principal() -> str:
    """The user on whose behalf the current code runs."""
    return current_caller().principal


def context() -> Mapping[str, Any]:
    """A copy of what the application knows of that user."""
    return ReadOnlyContext(deepcopy(current_caller().context))


def start_turn(prompt: Text, output: Any, options: Options) -> BaseRun:
    project = current_project()

    def prepare() -> RunSpec:
        return prepare_turn(project, prompt, output, options).spec()

    scope = _durable_scope()
    if scope is None:
        return project.start(prepare())
    assert scope.replay
    codec = durable.Codec("A request", lambda: str, lambda text: text)
    reads = None
    if output is not None:
        validator = validator_for(output)
        codec = durable.Codec("A request", lambda: output, validator.convert, scope.replay.namespace)
        codec.check_annotation(scope.run)
        reads = {"output": durable.digest(canonical(validator.schema))}
    identity = request_identity(project, prompt, options)
    show = partial(describe_request, project, identity)
    run = _start_durably(scope, "a request", identity, prepare, codec, reads, show)
    if not (options.get("thread") or options.get("fresh") or options.get("history") is not None):
        _keep_item_in_thread(scope, run)
    return run


def _subscribe_for(options: Options) -> Subscribe:
    """The sender of a steer also reads the turn that it joins."""
    if options.get("on_busy") != "steer":
        return Subscription
    from axon.runtime.steering.feed import SteerFeed

    return partial(SteerFeed, current_project().supervisor)


def start_script(name: str, args: Arguments, *, thread: str | None = None) -> BaseRun:
    project = current_project()
    prepare = partial(prepare_script, project, name, args, thread)
    scope = _durable_scope()
    if scope is None:
        return project.start(prepare())
    run = _start_durably(scope, f"script {name}", args, prepare, output_codec(project, name))
    if thread is None:
        _keep_item_in_thread(scope, run)
    return run


def _keep_item_in_thread(scope: Scope, run: BaseRun) -> None:
    """An item of a batch goes on in the thread that an earlier process began for it."""
    if run.is_resumed and (item := item_of(scope.run)):
        item.thread = Thread(run.thread.id, scope.run.thread.principal)


def _durable_scope() -> Scope | None:
    """The current scope, if this is a durable script's own code."""
    scope = current_scope.get()
    return scope if scope and scope.replay and not scope.has_ended else None


def _start_durably(
    scope: Scope,
    name: str,
    args: object,
    prepare: Callable[[], RunSpec],
    codec: "durable.Codec",
    reads: dict[str, str] | None = None,
    show: Callable[[], str] | None = None,
) -> BaseRun:
    """A run that has finished before is not even prepared, since its files may be gone."""
    assert scope.replay
    claim = scope.replay.claim(name, args, reads, show=show)
    if claim.record and claim.outcome:
        from axon.runs.finished import FinishedRun

        run = FinishedRun(scope.run.log, claim.record.id, scope.run.tree.saved_runs[claim.record.id], claim, codec)
        run.done.add_done_callback(lambda _: set_last_text(scope, run.text) if run.text else None)
        return run
    spec = prepare()
    spec.codec = codec
    return current_project().start(spec, claim=claim)
