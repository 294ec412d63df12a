"""Axon's public API, called the handle. Scripts get it as the global `axon`, and any other module may import it.

Each name is imported at its first use, so that a command pays only for what it needs.
"""

import sys

TYPE_CHECKING = False  # Importing `typing` would be most of the time that `axon --help` takes.

__version__ = "0.2.0"

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path
    from typing import Any

    # `axon prepare` writes this stub in each project. Without it, the type is unknown.
    from __builtins__ import _Resources  # type: ignore[import-not-found]

    from axon.contracts.tool import tool as tool
    from axon.core.entries import Entry as Entry
    from axon.core.entries import Usage as Usage
    from axon.core.errors import ApprovalRequired as ApprovalRequired
    from axon.core.errors import AxonError as AxonError
    from axon.core.errors import Blocked as Blocked
    from axon.core.errors import BudgetExceeded as BudgetExceeded
    from axon.core.errors import Cancelled as Cancelled
    from axon.core.errors import ConfigError as ConfigError
    from axon.core.errors import Conflict as Conflict
    from axon.core.errors import ContextOverflow as ContextOverflow
    from axon.core.errors import DeadlinePassed as DeadlinePassed
    from axon.core.errors import Forbidden as Forbidden
    from axon.core.errors import HookError as HookError
    from axon.core.errors import IncompleteReply as IncompleteReply
    from axon.core.errors import InvalidOutput as InvalidOutput
    from axon.core.errors import Parked as Parked
    from axon.core.errors import PolicyDenied as PolicyDenied
    from axon.core.errors import ProviderError as ProviderError
    from axon.core.errors import Rejected as Rejected
    from axon.core.errors import ResourceError as ResourceError
    from axon.core.errors import ScriptExit as ScriptExit
    from axon.core.errors import ToolError as ToolError
    from axon.core.errors import TurnLimitError as TurnLimitError
    from axon.core.messages import Assistant as Assistant
    from axon.core.messages import ToolDefinition as ToolDefinition
    from axon.core.messages import ToolResult as ToolResult
    from axon.core.messages import ToolResults as ToolResults
    from axon.core.messages import User as User
    from axon.engines.base import Engine as Engine
    from axon.engines.base import Listener as Listener
    from axon.engines.base import ModelRequest as ModelRequest
    from axon.engines.base import ModelResponse as ModelResponse
    from axon.engines.base import RawCall as RawCall
    from axon.engines.providers import Endpoint as Endpoint
    from axon.evals.judge import judge as judge
    from axon.runs.host import Verdict as Verdict
    from axon.runs.stream import Result as Result
    from axon.runs.stream import Stream as Stream
    from axon.runtime.api.approvals import approvals as approvals
    from axon.runtime.api.batch import map as map
    from axon.runtime.api.events import receive as receive
    from axon.runtime.api.events import send as send
    from axon.runtime.api.handle import may_read as may_read
    from axon.runtime.api.handle import prompt as prompt
    from axon.runtime.api.handle import request as request
    from axon.runtime.api.handle import scripts as scripts
    from axon.runtime.api.handle import step as step
    from axon.runtime.api.handle import stream as stream
    from axon.runtime.api.handle import tools as tools
    from axon.runtime.api.principal import Principal as Principal
    from axon.runtime.api.principal import acting_as as acting_as
    from axon.runtime.api.principal import acting_as_operator as acting_as_operator
    from axon.runtime.api.sleep import sleep as sleep
    from axon.runtime.api.threads import threads as threads
    from axon.runtime.api.ui import ui as ui
    from axon.runtime.api.wait import Proposed as Proposed
    from axon.runtime.api.wait import propose as propose
    from axon.runtime.api.wait import wait as wait
    from axon.runtime.attachments import File as File
    from axon.runtime.attachments import read_attachment as read_attachment
    from axon.runtime.project import Project as Project
    from axon.server.http.helpers import define_event_handler as define_event_handler
    from axon.server.http.helpers import read_body as read_body
    from axon.server.http.helpers import send_stream as send_stream
    from axon.server.routes.chat import send_chat as send_chat
    from axon.turn.hooks.results import FinishedCall as FinishedCall
    from axon.views.threads import ThreadInfo as ThreadInfo
    from axon.views.threads import ThreadMessage as ThreadMessage

    resources: _Resources
    root: Path
    workdir: Path
    principal: str
    context: Mapping[str, Any]
else:
    _EXPORTS = {
        "axon.contracts.tool": ["tool"],
        "axon.core.entries": ["Entry", "Usage"],
        "axon.core.errors": [
            "ApprovalRequired",
            "AxonError",
            "Blocked",
            "BudgetExceeded",
            "Cancelled",
            "ConfigError",
            "Conflict",
            "ContextOverflow",
            "DeadlinePassed",
            "Forbidden",
            "HookError",
            "IncompleteReply",
            "InvalidOutput",
            "Parked",
            "PolicyDenied",
            "ProviderError",
            "Rejected",
            "ResourceError",
            "ScriptExit",
            "ToolError",
            "TurnLimitError",
        ],
        "axon.core.messages": ["Assistant", "ToolDefinition", "ToolResult", "ToolResults", "User"],
        "axon.engines.base": ["Engine", "Listener", "ModelRequest", "ModelResponse", "RawCall"],
        "axon.engines.providers": ["Endpoint"],
        "axon.evals.judge": ["judge"],
        "axon.runs.host": ["Verdict"],
        "axon.runs.stream": ["Result", "Stream"],
        "axon.runtime.api.approvals": ["approvals"],
        "axon.runtime.api.batch": ["map"],
        "axon.runtime.api.events": ["receive", "send"],
        "axon.runtime.api.handle": ["may_read", "prompt", "request", "scripts", "step", "stream", "tools"],
        "axon.runtime.api.principal": ["Principal", "acting_as", "acting_as_operator"],
        "axon.runtime.api.sleep": ["sleep"],
        "axon.runtime.api.threads": ["threads"],
        "axon.runtime.api.ui": ["ui"],
        "axon.runtime.api.wait": ["Proposed", "propose", "wait"],
        "axon.runtime.attachments": ["File", "read_attachment"],
        "axon.runtime.project": ["Project"],
        "axon.runtime.resources.handle": ["resources"],
        "axon.server.http.helpers": ["define_event_handler", "read_body", "send_stream"],
        "axon.server.routes.chat": ["send_chat"],
        "axon.turn.hooks.results": ["FinishedCall"],
        "axon.views.threads": ["ThreadInfo", "ThreadMessage"],
    }
    _MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

    _CONTEXTUAL = ("root", "workdir", "principal", "context")  # These depend on who asks, so they are never stored.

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
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'axon' has no attribute {name!r}", name=name)
        value = getattr(import_module(_MODULE_OF[name]), name)
        globals()[name] = value  # The next use finds it without coming here.
        return value

    def __dir__():
        return [*_MODULE_OF, *_CONTEXTUAL]
