"""Finds where a durable script uses a clock, chance, a file or the network outside a step.

It reads the script's syntax, and follows the calls that the script makes of its own functions. A function that is only
handed to something else, as to `axon.step`, is not followed.
"""

import ast
from collections import ChainMap
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from axon.catalog.script_source import Function, Script
from axon.core.tracebacks import shorten

_CLOCK = "reads the clock"
_RANDOM = "gives a random value"
_FILE = "uses a file"
_NETWORK = "uses the network"

# Globs of the functions' full names. `X()` stands for what a call of X returns.
_EFFECTS = {
    _CLOCK: "time.time time.time_ns time.monotonic* time.perf_counter* time.process_time* "
    "datetime.datetime.now datetime.datetime.utcnow datetime.datetime.today datetime.date.today",
    _RANDOM: "random.rand* random.choice* random.sample random.shuffle random.uniform random.gauss random.*variate "
    "random.getrandbits random.triangular random.SystemRandom secrets.token_* secrets.choice secrets.rand* os.urandom "
    "uuid.uuid[1467] numpy.random.rand* numpy.random.choice numpy.random.shuffle",
    _FILE: "open io.open gzip.open os.listdir os.scandir os.walk os.stat os.remove os.unlink os.rename os.replace "
    "os.mkdir os.makedirs os.path.exists os.path.isfile os.path.isdir os.path.getsize os.path.get?time glob.glob "
    "glob.iglob shutil.copy* shutil.move shutil.rmtree tempfile.mk* tempfile.*Temporary* sqlite3.connect "
    "pandas.read_* pathlib.Path().exists pathlib.Path().glob pathlib.Path().open pathlib.Path().stat "
    "pathlib.Path().rename",
    _NETWORK: "socket.socket socket.create_connection socket.getaddrinfo socket.gethostbyname asyncio.open_connection "
    "urllib.request.urlopen urllib.request.urlretrieve http.client.HTTP*Connection smtplib.SMTP smtplib.SMTP_SSL",
}
# These have their effect only if they get no more than so many arguments.
_EFFECTS_OF_DEFAULTS = {
    "time.localtime": (0, _CLOCK),
    "time.gmtime": (0, _CLOCK),
    "time.ctime": (0, _CLOCK),
    "time.strftime": (1, _CLOCK),
    "random.Random": (0, _RANDOM),
    "numpy.random.default_rng": (0, _RANDOM),
}
_HTTP_LIBRARIES = ("requests", "httpx", "httpx2", "aiohttp")
_HTTP_METHODS = ("get", "post", "put", "patch", "delete", "head", "request", "stream")
# Hardly anything but a path has methods of these names.
_PATH_METHODS = "read_text read_bytes write_text write_bytes iterdir rglob is_file is_dir mkdir rmdir touch unlink"
_PATH_MAKERS = ("axon.root", "axon.workdir", "pathlib.Path.home", "pathlib.Path.cwd")
_CALL_THEIR_ARGUMENT = ("asyncio.to_thread", "map", "filter", "sorted", "min", "max")


class _Code(NamedTuple):
    """A piece of the script, with the names that it can see."""

    node: ast.AST
    names: "_Names"


# A full name such as "time.time", a definition or expression of the script's own, or None if there is no telling.
_Meaning = str | _Code | None
_Names = ChainMap[str, _Meaning]


def find(script: Script) -> Iterator[str]:
    """Yields a message for each such use, in the order of the lines."""
    reader = _Reader()
    names = _names_in(script.tree, ChainMap())
    reader.read(script.tree, names)
    if script.main:
        reader.follow(_Code(script.main, names))
    for (line, spelling), effect in sorted(reader.uses.items()):
        yield (
            f"{shorten(script.path)}:{line}: {spelling} {effect} outside a step, so a resume does it again and may "
            "get another result. Move it into a function that you pass to axon.step."
        )


class _Reader:
    """Reads the code that runs outside a step. `uses` has each effect, by its line and spelling."""

    def __init__(self) -> None:
        self.uses: dict[tuple[int, str], str] = {}
        self._followed: set[ast.AST] = set()

    def read(self, body: ast.AST, names: _Names) -> None:
        for node in _own_nodes(body):
            if not isinstance(node, ast.Call):
                continue
            self._note_call(node.func, names, len(node.args) + len(node.keywords))
            if _resolve(node.func, names) in _CALL_THEIR_ARGUMENT:
                keys = [keyword.value for keyword in node.keywords if keyword.arg == "key"]
                for function in node.args[:1] + keys:
                    if not isinstance(function, ast.Call):
                        self._note_call(function, names, len(node.args) - 1)

    def follow(self, code: _Code) -> None:
        """Reads the body of a function that is called, or the constructor of a class."""
        if code.node in self._followed:
            return
        self._followed.add(code.node)
        if isinstance(code.node, Function | ast.Lambda):
            self.read(code.node, _names_in(code.node, code.names))
        elif constructor := _method(code, "__init__"):
            self.follow(constructor)

    def _note_call(self, function: ast.expr, names: _Names, argument_count: int) -> None:
        meaning = _resolve(function, names)
        if isinstance(meaning, _Code):
            self.follow(meaning)
            return
        effect = _effect_of(meaning, argument_count) if meaning else None
        if effect is None and _is_path_method(function, names):
            effect = _FILE
        if effect:
            self.uses[function.lineno, ast.unparse(function)] = effect


def _effect_of(name: str, argument_count: int) -> str | None:
    if name in _EFFECTS_OF_DEFAULTS:
        most_arguments, effect = _EFFECTS_OF_DEFAULTS[name]
        return effect if argument_count <= most_arguments else None
    parts = name.split(".")
    is_of_library_or_client = len(parts) == 2 or (len(parts) == 3 and parts[1].endswith(("Client()", "Session()")))
    if is_of_library_or_client and parts[0] in _HTTP_LIBRARIES and parts[-1] in _HTTP_METHODS:
        return _NETWORK
    for effect, globs in _EFFECTS.items():
        for glob in globs.split():
            if glob.count(".") == name.count(".") and fnmatchcase(name, glob):
                return effect
    return None


def _is_path_method(function: ast.expr, names: _Names) -> bool:
    if not isinstance(function, ast.Attribute) or function.attr not in _PATH_METHODS.split():
        return False
    owner = _resolve(function.value, names)
    return owner is None or str(owner).startswith("pathlib.")  # Any other may be a tool, whose calls are recorded.


# What a name means


def _resolve(node: ast.AST, names: _Names, within: tuple[ast.AST, ...] = ()) -> _Meaning:
    """What an expression stands for. An instance of one of the script's classes counts as that class."""
    if node in within:  # As in `path = path / name`.
        return None
    within = (*within, node)
    if isinstance(node, Function | ast.Lambda | ast.ClassDef):
        return _Code(node, names)
    if isinstance(node, ast.Name):
        meaning = names.get(node.id, node.id)
        return _resolve(meaning.node, meaning.names, within) if isinstance(meaning, _Code) else meaning
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, names, within)
        if isinstance(owner, _Code):
            return _method(owner, node.attr)
        return f"{owner}.{node.attr}" if owner else None
    if isinstance(node, ast.Call):
        return _result_of(_resolve(node.func, names, within))
    if isinstance(node, ast.BinOp) and _resolve(node.left, names, within) == "pathlib.Path()":
        return "pathlib.Path()"
    return None


def _result_of(function: _Meaning) -> _Meaning:
    if isinstance(function, _Code):
        return function if isinstance(function.node, ast.ClassDef) else None
    if function is None or "()" in function:
        return None
    return "pathlib.Path()" if function in _PATH_MAKERS else f"{function}()"


def _method(owner: _Code, name: str) -> _Code | None:
    if not isinstance(owner.node, ast.ClassDef):
        return None
    for node in owner.node.body:
        if isinstance(node, Function) and node.name == name:
            return _Code(node, owner.names.new_child({"self": owner, "cls": owner}))
    return None


def _names_in(body: ast.AST, outer: _Names) -> _Names:
    """The names that a module or function can see: those that it binds, and then the outer ones."""
    names = outer.new_child()
    for node in _own_nodes(body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.maps[0].setdefault(node.id, None)
        elif isinstance(node, ast.arg) and node.arg not in ("self", "cls"):
            names.maps[0].setdefault(node.arg, None)
        else:
            names.update(_bindings(node, names))
    return names


def _bindings(node: ast.AST, names: _Names) -> Iterator[tuple[str, _Meaning]]:
    if isinstance(node, Function | ast.ClassDef):
        yield node.name, _Code(node, names)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield alias.asname or alias.name, f"{node.module}.{alias.name}"
    elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        yield node.targets[0].id, _Code(node.value, names)
    elif isinstance(node, ast.withitem) and isinstance(node.optional_vars, ast.Name):
        yield node.optional_vars.id, _Code(node.context_expr, names)


def _own_nodes(body: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a module or function, in order, without the insides of the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(body))[::-1]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, Function | ast.Lambda | ast.ClassDef):
            pending += list(ast.iter_child_nodes(node))[::-1]
