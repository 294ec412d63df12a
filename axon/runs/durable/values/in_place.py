"""Changes a value in place, as a step once did to its argument."""

from typing import Any

from msgspec import Struct


def is_changeable(value: object) -> bool:
    """Whether `make_equal` can change it."""
    return isinstance(value, list | dict | set) or _field_names(value) is not None


def make_equal(value: Any, model: Any) -> Any:
    """Makes `value` equal to `model`, and returns it. Its parts stay the same objects as far as they can.

    It returns `model` itself if the two are of different kinds, or cannot be changed.
    """
    if isinstance(value, set) and isinstance(model, set):
        value.intersection_update(model)
        value.update(model)
    elif type(value) is not type(model):
        return model
    elif isinstance(value, list):
        _make_list_equal(value, model)
    elif isinstance(value, dict):
        items = {key: make_equal(value[key], item) if key in value else item for key, item in model.items()}
        value.clear()
        for key, item in items.items():
            value[key] = item
    elif (names := _field_names(value)) is not None:
        for name in names:
            old = getattr(value, name)
            new = make_equal(old, getattr(model, name))
            if new is not old and new != old:
                setattr(value, name, new)
    else:
        return model
    return value


def _make_list_equal(value: list[Any], model: list[Any]) -> None:
    """An item that has only moved, as in a sort, keeps its content. Any other is taken to have been edited."""
    unused: dict[str, list[Any]] = {}
    for item in reversed(value):
        unused.setdefault(repr(item), []).append(item)
    kept = {index: same.pop() for index, item in enumerate(model) if (same := unused.get(repr(item)))}
    kept_ids = set(map(id, kept.values()))
    items = []
    for index, item in enumerate(model):
        if index in kept:
            items.append(kept[index])
        elif index < len(value) and id(value[index]) not in kept_ids:
            items.append(make_equal(value[index], item))
        else:
            items.append(item)
    value[:] = items


def _field_names(value: object) -> list[str] | None:
    kind = type(value)
    if isinstance(value, Struct):
        return list(value.__struct_fields__)
    fields = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "model_fields", None)
    return [name for name in fields if hasattr(value, name)] if isinstance(fields, dict) else None
