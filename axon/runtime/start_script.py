"""Prepares and runs a script, which is top-level code, a `main` function or both."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from axon.catalog.imports import load_failure, module_for
from axon.catalog.script_source import Script
from axon.contracts.parameters import Parameters
from axon.contracts.returns import Returns
from axon.contracts.validator import ValidationError
from axon.core.entries import ExactValue, Start
from axon.core.errors import ConfigError, InputError, NotFound, ScriptExit
from axon.core.json import to_jsonable
from axon.core.tracebacks import shorten
from axon.runs import durable
from axon.runs.patches import timers
from axon.runs.patches.tasks import TaskExit, unwrap
from axon.runs.run import Run
from axon.runs.scope import current_scope
from axon.runs.spec import RunSpec
from axon.runtime.open_project import OpenProject
from axon.runtime.tool_proxy import ToolProxy

T = TypeVar("T")


def prepare_script(project: OpenProject, name: str, args: Mapping[str, Any] | None, thread: str | None) -> RunSpec:
    """A script as a run to start. Bad arguments and tools that cannot load are found here, before it starts."""
    script = project.scripts.get(name)
    if args is not None and not isinstance(args, Mapping):
        raise InputError(f"The arguments of script {name!r} must be a mapping of names to values.")
    given = dict(args or {})
    parameters = project.scripts.parameters(script)
    _validate(script, parameters, given)
    _load_named_tools(project, script)
    stored_args = given
    exact = None
    if script.durable:
        given, stored_args, exact = _through_the_log(given)
        _validate(script, parameters, given)
    return RunSpec(
        kind="script",
        name=script.name,
        body=_ScriptBody(project, script, given),
        args=stored_args,
        exact=exact,
        thread=thread,
        resumable=script.durable,
        source=script.digest if script.durable else None,
        exclusive=script.exclusive,
    )


def _through_the_log(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], ExactValue]:
    """The arguments as a resume would have them, and their stored form. Those that cannot be exact are JSON."""
    from axon.runs.durable.values.exact import load_value, store_value

    data, exact = store_value(given)
    if exact.problem:
        exact = ExactValue()
    return load_value(data, exact), data, exact


def _load_named_tools(project: OpenProject, script: Script) -> None:
    """A tool that the script names and that cannot load should stop it now, and not after a paid request."""
    tools = project.tools
    for name in sorted(script.free_names):
        if not isinstance(project.globals.names.get(name), ToolProxy):
            continue
        if name in tools.servers or tools.exported(name) or name in tools.modules:
            project.gate.judge.load_hook()
        else:  # It only looked like a tool's name until its file was loaded.
            del project.globals.names[name]


def prepare_resumed_script(project: OpenProject, start: Start) -> RunSpec:
    """A script as it was started before, with the same arguments."""
    args = start.args
    if start.exact:
        from axon.runs.durable.values.exact import Unstorable, load_value

        with suppress(Unstorable):  # Their classes were the caller's own, so the script's annotations rebuild them.
            args = load_value(start.args, start.exact)
    return prepare_script(project, start.name, args, None)


def output_codec(project: OpenProject, name: str) -> "durable.Codec":
    """How a durable parent gets what a script returns."""
    from axon.catalog.script_args import ScriptClasses

    def returns() -> Returns:
        return project.scripts.returns(project.scripts.get(name))

    def hint() -> Any:
        with suppress(NotFound):  # It has been deleted since it ran.
            return returns().kind
        return Any

    def from_json(data: Any) -> Any:
        try:
            return returns().decode(data)
        except ValidationError as error:
            raise ConfigError(f"What script {name!r} returned does not fit its return type: {error}.") from None

    classes = None
    with suppress(NotFound):
        classes = ScriptClasses(project.scripts.get(name), project.globals)
    return durable.Codec(f"The script {name!r}", hint, from_json, classes)


def define_args(kind: type[T]) -> T:
    """The running script's arguments, as a dataclass, TypedDict, msgspec Struct or pydantic model."""
    scope = current_scope.get()
    body = scope.run.spec.body if scope and not scope.call_id else None
    if not isinstance(body, _ScriptBody):
        raise ConfigError("define_args works only in a script.")
    if not isinstance(kind, type):
        raise ConfigError(f"define_args takes a class, such as a dataclass, and not {kind!r}.")
    values = _validate(body.script, Parameters(kind), body.given)
    if hasattr(kind, "model_validate"):  # Its own validators must see each value once, as it was given.
        values = {name: value for name, value in body.given.items() if value is not None or values.get(name) is None}
    try:
        return kind(**values)
    except ValueError as error:
        raise ConfigError(f"Script {body.script.name!r}: {error}") from None


class _ScriptBody:
    """What a script's run does: it executes the file with the arguments in `given`."""

    def __init__(self, project: OpenProject, script: Script, given: dict[str, Any]) -> None:
        self.project = project
        self.script = script
        self.given = given

    async def __call__(self, run: Run) -> Any:
        if self.script.durable:
            return await self._execute_durably(run)
        evaluation = run.tree.launch.evaluation
        if evaluation and not evaluation.runs_plain_scripts:
            from axon.runs.eval_mode.case import refuse

            reason = f"The script {run.name!r} is not DURABLE, so its own code may write. To run it, pass --run-code."
            refuse(run, f"script {run.name}", self.given, reason)
        if run.is_resumed and run.scope.parent:  # It has no replay, so it would do everything again.
            from axon.gate import approval

            name = f"script {run.name}"
            decision = await approval.before_repeating(run.scope.parent, run.id, name, to_jsonable(self.given))
            if decision.done:
                return output_codec(self.project, run.name).from_json(decision.result)
        with run.tree.busy(run.scope):
            return await self._execute(run)

    async def _execute_durably(self, run: Run) -> Any:
        timers.install(run.loop)
        replay = run.scope.replay = durable.Replay(run)
        try:
            _, main_branch = replay.add_branch(self._execute(run), main=True)
            value = await main_branch
        except Exception as error:
            replay.check_end(error)
            raise
        else:
            replay.check_end()
            return value
        finally:
            run.scope.end()
            replay.close()

    async def _execute(self, run: Run) -> Any:
        script = self.script
        with module_for(script.path, self.project.globals) as names:
            if run.scope.replay:
                run.scope.replay.namespace = names
            try:
                top_level = eval(script.code, names)
                if inspect.iscoroutine(top_level):  # The file has a top-level `await`.
                    await top_level
                return await self._call_main(run, names["main"]) if script.main else None
            except (SystemExit, TaskExit, BaseExceptionGroup, ImportError) as raised:
                error = unwrap(raised)
                if run.scope.replay:
                    run.scope.replay.failures.note_unwrapped(raised)
        if isinstance(error, ImportError):
            raise load_failure(script.path, error)
        if not isinstance(error, SystemExit | TaskExit):
            raise error
        if error.code:
            raise ScriptExit(script.name, error.code)
        return None

    async def _call_main(self, run: Run, main: Any) -> Any:
        try:
            parameters = Parameters(main)
        except ConfigError as error:
            raise ConfigError(f"{shorten(self.script.path)}: in main, {error}.") from None
        given = {} if self.script.define_args else self.given
        args, kwargs = parameters.spread(_validate(self.script, parameters, given))
        # Where nothing else needs the loop, a sync main stays on it, so that Ctrl-C can unwind it.
        has_loop_to_itself = self.project.owns_process and run.parent is None
        if inspect.iscoroutinefunction(main) or has_loop_to_itself:
            value = main(*args, **kwargs)
        else:
            value = await run.call_sync(f"the script {run.name}", partial(main, *args, **kwargs))
        if inspect.isasyncgen(value) or inspect.isgenerator(value):
            raise ConfigError(f"{shorten(self.script.path)}: main cannot yield. Print, or return a value.")
        while inspect.isawaitable(value):
            value = await value
        return value


def _validate(script: Script, parameters: Parameters, given: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return parameters.validate(given)
    except ValidationError as error:
        raise InputError(f"Bad call to script {script.name!r}: {error}") from None
