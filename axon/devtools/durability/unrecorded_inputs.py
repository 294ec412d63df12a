"""Finds where a durable script uses a clock, chance, a file, the network or a resource outside a step."""

import ast
from collections.abc import Iterator
from fnmatch import fnmatchcase

from axon.catalog.script_source import Script
from axon.core.tracebacks import shorten
from axon.devtools.durability.script_calls import Names, calls_outside_steps, resolve

_CLOCK = "reads the clock"
_RANDOM = "gives a random value"
_FILE = "uses a file"
_NETWORK = "uses the network"
_RESOURCE = "uses a resource"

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
    _RESOURCE: "axon.resources.*().*",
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


def find(script: Script) -> Iterator[str]:
    """Yields a message for each such use, in the order of the lines."""
    uses: dict[tuple[int, str], str] = {}
    for call in calls_outside_steps(script):
        effect = _effect_of(call.meaning, len(call.args) + len(call.keywords)) if call.meaning else None
        if effect is None and _is_path_method(call.function, call.names):
            effect = _FILE
        if effect:
            uses[call.function.lineno, ast.unparse(call.function)] = effect
    for (line, spelling), effect in sorted(uses.items()):
        yield (
            f"{shorten(script.path)}:{line}: {spelling} {effect} outside a step, so a resume does it again and may "
            "get another result. Move it into a function that you pass to axon.step."
        )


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


def _is_path_method(function: ast.expr, names: Names) -> bool:
    if not isinstance(function, ast.Attribute) or function.attr not in _PATH_METHODS.split():
        return False
    owner = resolve(function.value, names)
    return owner is None or str(owner).startswith("pathlib.")  # Any other may be a tool, whose calls are recorded.
