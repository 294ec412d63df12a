"""What `axon new` and `axon config init` write. `{name}`, `{stem}` and `{model}` are filled in."""

TOOL = '''\
@axon.tool(effect="read-local", lifecycle="draft")
async def {name}(text: str) -> str:
    """Say what it does. A model reads this.

    Args:
        text: Say what this is.
    """
    return text
'''
COMMANDS = """\
program = "{name}"
effect = "write-external"  # Or none, read-local, write-local, read-external. Each command may have its own.
lifecycle = "draft"

[commands.help]
description = "Say what it does. A model reads this."
run = ["--help"]
effect = "read-local"

# [commands.show.args]
# limit = { type = "integer", default = 10, flag = "-n" }
# paths = { type = "path", positional = true, repeated = true }
"""
SCRIPT = '''\
"""Say what it does."""


async def main(message: str = "Say hello.") -> str:
    result = await axon.request(message)
    return result.text
'''
PROMPT = """\
---
description: Say what it is for.
vars:
  topic: the weather
---
Write one sentence about {{ topic }}.
"""
ROUTE = '''\
@define_event_handler
async def handler(event):
    """Say what it does."""
    body = await read_body(event)
    return {"body": body, "path": event.path_params, "principal": axon.principal}
'''
RESOURCE = '''\
async def {name}():
    """Say what it is. A process opens it at its first `await axon.resources.{name}`."""
    value = {}  # Open it here.
    try:
        yield value
    finally:
        value.clear()  # Close it here.
'''
EVAL = '''\
"""Say what it measures."""

CASES = "{stem}.jsonl"
# FAKES = {"send_email": "sent"}  # An eval runs no tool that writes. Give each such tool's result here.


async def run(case: dict) -> str:
    result = await axon.request(case["input"])
    return result.text


def score_correct(case: dict, output: str) -> bool:
    return case["output"].lower() in output.lower()


# async def score_polite(output: str) -> bool:
#     return await axon.judge("The reply is polite.", output)
'''
EVAL_CASES = """\
{"id": "france", "input": "What is the capital of France?", "output": "Paris"}
{"id": "japan", "input": "What is the capital of Japan?", "output": "Tokyo"}
"""
HOOKS = {
    "on_input": '''\
async def on_input(text: str) -> str | None:
    """Runs before a user's message is stored. Return a replacement, or raise axon.Blocked("reason")."""
    return None
''',
    "on_result": '''\
async def on_result(call: axon.FinishedCall, result):
    """Runs before a tool's result is stored and read by the model. Return a replacement, or None."""
    return None
''',
    "on_output": '''\
async def on_output(text: str) -> str | None:
    """Runs before an agent's message is stored or shown. While it exists, no deltas or thinking are shown."""
    return None
''',
    "around_model": '''\
async def around_model(request: axon.ModelRequest, call_next) -> axon.ModelResponse:
    """Runs around each model request. It may pass on a changed copy."""
    return await call_next(request)
''',
}
MODULE = """\
description = "Say what it is for."
secrets = []  # The variables that it needs. They are kept out of the log.
"""
AGENT = """\
description = ""
{model}
system_prompt = "You are a helpful assistant. Be brief."

# skill = "NAME"                    # skills/NAME/SKILL.md, put in the system prompt
# files = ["README.md", "src/**/*.py"]
# workdir = "."                     # "." is the caller's folder
# tools = ["read_file", "list_files", "search_files"]
# sub_agents = ["NAME"]

# [memory]
# enabled = true
# last_n = 10

# [budget]
# max_tokens = 50000
"""
SETTINGS = """\
# A variable such as ANTHROPIC_API_KEY beats the key here.
# [providers.anthropic]
# api_key = "sk-ant-..."

# [providers.ollama]
# base_url = "http://127.0.0.1:11434"
"""
SKILL = """\
---
name: sample
description: An example. Use it when asked to show how skills work.
disable-model-invocation: true
---
Say what to do, step by step. An agent gets this text with `skill = "sample"`.
"""
