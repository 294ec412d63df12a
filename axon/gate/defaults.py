"""An approval covers a call's defaults too. The tool's file may be edited while the call waits."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from axon.contracts.parameters import Parameter, Parameters
from axon.core.errors import ConfigError
from axon.core.json import canonical, to_jsonable
from axon.runs import durable


def signature_of(parameters: Parameters) -> str:
    """A digest of the parameters' names and types."""
    return durable.digest(canonical({name: _type_of(parameter) for name, parameter in parameters.named.items()}))


def _type_of(parameter: Parameter) -> object:
    with suppress(ConfigError):
        return {key: value for key, value in parameter.shape.schema.items() if key != "description"}
    return None


def defaults_of(parameters: Parameters, given: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON of the defaults among a call's `values`. One that is no data, such as a client, is left out."""
    shown = {}
    for name, parameter in parameters.named.items():
        if name in values and name not in given:
            data = to_jsonable(values[name])
            with suppress(Exception):  # An author's validator or `==` may raise anything.
                if parameter.shape.convert(data) == values[name]:
                    shown[name] = data
    return shown
