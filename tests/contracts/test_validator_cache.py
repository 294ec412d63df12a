"""Which validators are shared, and that sharing them neither mixes types up nor keeps scripts alive."""

import asyncio
import gc
from typing import Literal

from typing_extensions import TypeAliasType

from axon.contracts.parameters import Parameters
from axon.contracts.validator import validator_for
from axon.core.settings import Budget


def schema_of_argument(kind):
    def tool(id: kind):
        pass

    return Parameters(tool).schema["properties"]["id"]


def test_aliases_of_the_same_name_keep_their_own_types():
    assert schema_of_argument(TypeAliasType("Id", int)) == {"type": "integer"}
    assert schema_of_argument(TypeAliasType("Id", str)) == {"type": "string"}


def test_equal_unions_keep_their_own_order():
    assert validator_for(int | str).schema["anyOf"][0] == {"type": "integer"}
    assert validator_for(str | int).schema["anyOf"][0] == {"type": "string"}


def test_the_validator_of_an_imported_type_is_built_once():
    kind = dict[Literal["a"], tuple[Budget, ...]] | None
    assert validator_for(kind) is validator_for(kind)


def test_an_output_type_does_not_keep_its_finished_script_alive(project, model):
    project.script("""
        import dataclasses

        @dataclasses.dataclass
        class Tally:
            n: int

        async def main():
            await axon.request("Count", output=Tally)
    """)
    model.replies('{"n": 1}')
    asyncio.run(project.run())  # On a loop of its own, since a loop's cancelled timers refer to the run for a while.
    gc.collect()
    assert "Tally" not in [kind.__name__ for kind in object.__subclasses__()]
