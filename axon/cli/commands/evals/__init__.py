"""`axon eval`: scores the cases of an eval file, or replays past runs."""

from argparse import Namespace

_ONLY_FOR_REPLAYS = ("last", "judge", "run_code")
_ONLY_FOR_FILES = ("repeat", "against", "min", "junit", "add")
_NOT_WITH_ADD = ("models", "repeat", "against", "min", "junit", "concurrency", "max_tokens", "max_cost", "timeout")


def main(options: Namespace) -> int:
    """`options.models` has each --model. `options.model` is the only one, or else None."""
    options.models = options.model or []
    options.model = options.models[0] if len(options.models) == 1 else None
    options.interactive = options.wait = options.jsonl = False  # The other commands with a run have these.
    if mistake := _check_usage(options):
        from axon.cli.terminal.output import Output
        from axon.core.errors import ConfigError

        return Output(options).fail(ConfigError(f"{mistake} See `axon eval --help`."))
    if options.replay is not None:
        from axon.cli.commands.evals import replay

        return replay.main(options)
    from axon.cli.commands.evals import cases

    return cases.main(options)


def _check_usage(options: Namespace) -> str | None:
    """What is wrong with the options, if anything."""
    if options.replay is not None:
        if len(options.models) > 1:
            return "--replay compares one --model with what is on record. Give only one."
        flag = _first_given(options, _ONLY_FOR_FILES)
        return flag and f"{flag} is for an eval file, so it does not go with --replay."
    if flag := _first_given(options, _ONLY_FOR_REPLAYS):
        return f"{flag} goes only with --replay."
    if options.add is not None and (flag := _first_given(options, _NOT_WITH_ADD)):
        return f"--add runs nothing, so it does not go with {flag}."
    if len(options.models) > 2:
        return "A comparison is of two models. Give --model once or twice."
    if len(options.models) == 2 and options.against is not None:
        return "--against compares one model with an earlier eval. Drop it, or one --model."
    return None


def _first_given(options: Namespace, names: tuple[str, ...]) -> str | None:
    name = next((name for name in names if getattr(options, name)), None)
    return name and f"--{name.replace('models', 'model').replace('_', '-')}"
