"""The handle. Scripts get this package as the global `axon`; any other module may import it."""

import sys

TYPE_CHECKING = False  # Importing `typing` would be most of the time that `axon --help` takes.

__version__ = "0.1.0"

if TYPE_CHECKING:
    from pathlib import Path

    from axon.contracts.tool import tool as tool
    from axon.core.entries import Entry as Entry
    from axon.core.entries import Usage as Usage
    from axon.core.errors import ApprovalRequired as ApprovalRequired
    from axon.core.errors import AxonError as AxonError
    from axon.core.errors import BudgetExceeded as BudgetExceeded
    from axon.core.errors import Cancelled as Cancelled
    from axon.core.errors import ConfigError as ConfigError
    from axon.core.errors import Conflict as Conflict
    from axon.core.errors import ContextOverflow as ContextOverflow
    from axon.core.errors import DeadlinePassed as DeadlinePassed
    from axon.core.errors import IncompleteReply as IncompleteReply
    from axon.core.errors import InvalidOutput as InvalidOutput
    from axon.core.errors import PolicyDenied as PolicyDenied
    from axon.core.errors import ProviderError as ProviderError
    from axon.core.errors import Rejected as Rejected
    from axon.core.errors import ScriptExit as ScriptExit
    from axon.core.errors import ToolError as ToolError
    from axon.core.errors import TurnLimitError as TurnLimitError
    from axon.runs.host import Verdict as Verdict
    from axon.runs.stream import Result as Result
    from axon.runs.stream import Stream as Stream
    from axon.runtime.api.handle import may_read as may_read
    from axon.runtime.api.handle import prompt as prompt
    from axon.runtime.api.handle import request as request
    from axon.runtime.api.handle import scripts as scripts
    from axon.runtime.api.handle import step as step
    from axon.runtime.api.handle import stream as stream
    from axon.runtime.api.handle import tools as tools
    from axon.runtime.api.handle import ui as ui
    from axon.runtime.api.wait import Proposed as Proposed
    from axon.runtime.api.wait import propose as propose
    from axon.runtime.api.wait import wait as wait
    from axon.runtime.project import Project as Project
    from axon.server.http.helpers import define_event_handler as define_event_handler
    from axon.server.http.helpers import read_body as read_body
    from axon.server.http.helpers import send_stream as send_stream

    root: Path
    workdir: Path
    principal: str
else:
    _HOMES = {
        name: f"axon.{module}"
        for module, names in {
            "runs.host": "Verdict",
            "contracts.tool": "tool",
            "core.entries": "Entry Usage",
            "core.errors": "ApprovalRequired AxonError BudgetExceeded Cancelled ConfigError Conflict ContextOverflow "
            "DeadlinePassed IncompleteReply InvalidOutput PolicyDenied ProviderError Rejected ScriptExit ToolError "
            "TurnLimitError",
            "runtime.api.wait": "Proposed propose wait",
            "runtime.api.handle": "may_read prompt request scripts step stream tools ui",
            "runtime.project": "Project",
            "runs.stream": "Result Stream",
            "server.http.helpers": "define_event_handler read_body send_stream",
        }.items()
        for name in names.split()
    }

    _CONTEXTUAL = ("root", "workdir", "principal")  # These depend on who asks, so they are never stored.

    class _Handle(type(sys)):
        """This module's class. A value assigned to a contextual name would hold for every caller in the process."""

        def __setattr__(self, name, value):
            if name in _CONTEXTUAL:
                raise AttributeError(f"axon.{name} is read-only: each run has its own. Use a variable of your own.")
            super().__setattr__(name, value)

    sys.modules[__name__].__class__ = _Handle

    def __getattr__(name):
        from importlib import import_module

        if name in _CONTEXTUAL:
            return getattr(import_module("axon.runtime.api.handle"), name)()
        if name not in _HOMES:
            raise AttributeError(f"module 'axon' has no attribute {name!r}", name=name)
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__():
        return [*_HOMES, *_CONTEXTUAL]
