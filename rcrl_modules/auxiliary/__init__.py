"""Auxiliary losses as plug-ins. A shipped one is a file here, and a line in `SHIPPED`."""

import copy
import inspect
import re
from collections.abc import Sequence
from typing import Any

from rcrl_modules.auxiliary.curl import CURL
from rcrl_modules.auxiliary.rcrl import RCRL
from rcrl_modules.auxiliary.spr import SPR
from rcrl_modules.auxiliary.z_learning import ZLearning
from rcrl_modules.checks import SettingError
from rcrl_modules.imports import import_object
from rcrl_modules.protocols import Auxiliary

SHIPPED: dict[str, type[Auxiliary]] = {
    "rcrl": RCRL,
    "curl": CURL,
    "spr": SPR,
    "z_learning": ZLearning,
}


def find_losses(choice: Any, always: Sequence[str] = ()) -> dict[str, Auxiliary]:
    """By name, the shipped ones first, so that a method's name does not depend on the order."""
    losses: dict[str, Auxiliary] = {}
    for loss in _each(choice):
        _check_declaration(type(loss))
        loss = copy.copy(loss)  # The run's settings must not change the caller's object.
        snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(loss).__name__)
        name = loss.name or snake.lower().lstrip("_")
        object.__setattr__(loss, "name", name)
        is_shipped = type(loss) is SHIPPED.get(name)
        if not name.isidentifier() or name.startswith("loss") or name == "none":
            raise SettingError(
                f'a loss\'s name must be an identifier, and not "loss..."; got {name!r}'
            )
        if name in losses or (name in SHIPPED and not is_shipped):
            raise SettingError(f"two losses are called {name!r}. Give your class another `name`")
        losses[name] = loss
    for name in always:
        losses |= {} if name in losses else find_losses(name)
    return {name: losses[name] for name in (*SHIPPED, *sorted(losses)) if name in losses}


def title_of(loss: Auxiliary) -> str:
    """For tables."""
    if loss._title:
        return loss._title
    squeezed = type(loss).__name__.lower().replace("_", "")
    return type(loss).__name__ if squeezed == loss.name.replace("_", "") else loss.name


def _each(choice: Any) -> list[Auxiliary]:
    if choice is None or (isinstance(choice, str) and choice.lower() == "none"):
        return []
    if isinstance(choice, list | tuple):
        return [loss for item in choice for loss in _each(item)]
    if isinstance(choice, str):
        if "+" in choice:
            return _each(choice.split("+"))
        if ":" in choice:
            return _each(import_object(choice))
        one = "|".join(SHIPPED)
        if re.fullmatch(f"({one})(_({one}))*", choice.lower()):
            return [SHIPPED[name]() for name in re.findall(one, choice.lower())]
        raise SettingError(
            f"aux must be none, or among {', '.join(SHIPPED)} joined as in rcrl_curl, or your "
            f"own class as module:Name; got {choice!r}"
        )
    if isinstance(choice, type) and issubclass(choice, Auxiliary):
        try:
            return [choice()]
        except TypeError as error:
            raise SettingError(f"{choice.__name__}'s settings all need defaults: {error}") from None
    if not isinstance(choice, Auxiliary):
        raise SettingError(f"an auxiliary loss must subclass rcrl.Auxiliary; got {choice!r}")
    return [choice]


def _check_declaration(kind: type) -> None:
    """These slips would leave the loss with other settings than its run records."""
    declared = inspect.get_annotations(kind)
    has_settings = set(declared) - {"name", "_title"} or "__init__" in vars(kind)
    if has_settings and "__dataclass_fields__" not in vars(kind):
        raise SettingError(
            f"{kind.__name__} has settings, so it needs @dataclass and a field for each. Its "
            "modules belong in `build`"
        )
    for name in ("weight", "gradient_ratio"):
        if name in vars(kind) and name not in declared:
            raise SettingError(f"{kind.__name__}.{name} needs a type, as in {name}: float = 0.5")
