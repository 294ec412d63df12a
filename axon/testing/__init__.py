"""A kit for testing agents: the real runtime and the real policy, with a scripted model and a scripted person.

pytest imports this package in every project where Axon is installed, so it loads its names lazily.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from axon.testing.client import Client as Client
    from axon.testing.host import ScriptedHost as ScriptedHost
    from axon.testing.host import approve as approve
    from axon.testing.host import confirm as confirm
    from axon.testing.host import reject as reject
    from axon.testing.model import ScriptedModel as ScriptedModel
    from axon.testing.model import call as call
    from axon.testing.project import ProjectCopy as ProjectCopy
    from axon.testing.run import WatchedRun as WatchedRun
else:
    _MODULE_OF = {
        "Client": "client",
        "ProjectCopy": "project",
        "ScriptedHost": "host",
        "ScriptedModel": "model",
        "WatchedRun": "run",
        "approve": "host",
        "call": "model",
        "confirm": "host",
        "reject": "host",
    }

    def __getattr__(name):
        from importlib import import_module

        if name not in _MODULE_OF:
            raise AttributeError(f"module 'axon.testing' has no attribute {name!r}", name=name)
        return getattr(import_module(f"axon.testing.{_MODULE_OF[name]}"), name)
