"""The user's code that settings name: alone, or in lists of {_target_: NAME, ARGUMENT: ...}."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rlrun.config.fields import Role, named, select
from rlrun.config.schema import Config
from rlrun.errors import InputError
from rlrun.system import usercode
from rlrun.trees import Tree, flatten, merge, nest, to_tree

TARGET = "_target_"
_LISTS = (*named(Config, Role.RECIPES), "eval.task.wrappers")


def code_in(settings: Config | Tree) -> Tree:
    """Return each name of code under its dotted key, such as env or wrappers.0._target_."""
    if isinstance(settings, Config):
        own = select(settings, Role.CODE | Role.RECIPES)
        settings = own | {"eval.task": settings.eval.task}
    values = flatten(settings)
    found = {key: values[key] for key in named(Config, Role.CODE) if values.get(key)}
    for key in _LISTS:
        listed = values.get(key)
        for place, recipe in enumerate(listed if isinstance(listed, list | tuple) else ()):
            if isinstance(recipe, Mapping) and TARGET in recipe:
                found[f"{key}.{place}.{TARGET}"] = recipe[TARGET]
    return found


def note_stored(settings: Tree) -> None:
    """Have all the code that these settings name announced, since they come from a file."""
    names = [*code_in(settings).values(), f"{settings.get('env_package') or ''}:"]
    for key in _LISTS:  # These have other spellings, which `as_recipes` reads.
        with suppress(InputError):
            names += [recipe[TARGET] for recipe in as_recipes(key, flatten(settings).get(key))]
    usercode.note_stored(names)


def objects_in(settings: Config | Tree) -> Tree:
    """Return the classes and factories that were given as Python objects, by their keys."""
    return {
        k: name for k, name in code_in(settings).items() if isinstance(name, usercode.Reference)
    }


def with_objects(settings: Tree, objects: Tree) -> Tree:
    """Put these objects back into stored settings, wherever the settings have their names."""
    names = code_in(settings)
    return merge(settings, nest({k: each for k, each in objects.items() if names.get(k) == each}))


def as_recipes(key: str, value: Any) -> tuple[Tree, ...]:
    """Normalize a list of wrappers or callbacks. An item may be a name, a class or an instance."""
    if isinstance(value, str) or not isinstance(value, Sequence | None):
        raise InputError(f"{key} should be a list, as in {key}=[FILE.py:NAME].")
    recipes = [dict(each) if isinstance(each, Mapping) else {TARGET: each} for each in value or ()]
    for recipe in recipes:
        target = recipe.get(TARGET)
        if isinstance(target, usercode.Reference):
            continue
        if isinstance(target, str):
            module, _, name = target.rpartition(".")  # As Hydra has it.
            is_dotted = module and not usercode.is_code(target)
            recipe[TARGET] = usercode.locate(f"{module}:{name}" if is_dotted else target)
        elif key == "callbacks" and hasattr(target, "on_episodes") and not isinstance(target, type):
            recipe[TARGET] = usercode.Instance.of(target)
        elif callable(target):
            recipe[TARGET] = usercode.refer_to(target)
        else:
            given = f"an instance of {type(target).__name__}" if target is not None else recipe
            raise InputError(
                f"Each of {key} should be FILE.py:NAME, a class, or {{{TARGET}:NAME,...}} with "
                f"its arguments, not {given}."
            )
    return tuple(recipes)


def spelt_out(task: Tree) -> Tree:
    """Return `eval.task` with its wrappers named so that they can be found from any folder."""
    if not task.get("wrappers"):
        return task
    return task | {"wrappers": to_tree(as_recipes("eval.task.wrappers", task["wrappers"]))}


def arguments_of(recipe: Tree) -> Tree:
    return {name: value for name, value in recipe.items() if name != TARGET}
