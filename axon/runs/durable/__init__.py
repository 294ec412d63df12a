"""Recording what a run does, and replaying it.

The names here load on first use, so that a project with no durable script does not import what only those need.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from axon.runs.durable.codec import Codec as Codec
    from axon.runs.durable.failures import related_errors as related_errors
    from axon.runs.durable.identity import digest as digest
    from axon.runs.durable.reads import RecordedFeed as RecordedFeed
    from axon.runs.durable.replay import Replay as Replay
    from axon.runs.durable.timers import ScriptTimer as ScriptTimer
    from axon.runs.durable.values.stored_errors import as_recorded as as_recorded
    from axon.runs.durable.values.stored_errors import dump_error as dump_error
    from axon.runs.durable.values.stored_errors import load_error as load_error
else:
    _MODULES = {
        "Codec": "codec",
        "RecordedFeed": "reads",
        "Replay": "replay",
        "ScriptTimer": "timers",
        "as_recorded": "values.stored_errors",
        "digest": "identity",
        "dump_error": "values.stored_errors",
        "load_error": "values.stored_errors",
        "related_errors": "failures",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value
