"""Tells mkdocstrings what it cannot read from the source.

Estimators become dataclasses only at import time, and their docstring examples have no section heading.
"""

import inspect
import re
from typing import Any

import griffe

import fastml
from fastml.core.estimator import Estimator

_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class FromClasses(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Fence examples, which Markdown would take for quotations."""
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """Give a public estimator its constructor, with the parameters that it inherits."""
        if cls.name in dir(fastml) and issubclass(estimator := getattr(fastml, cls.name), Estimator):
            parameters = map(_to_griffe, inspect.signature(estimator.__init__).parameters.values())
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))


def _to_griffe(parameter: inspect.Parameter) -> griffe.Parameter:
    default = parameter.default
    shown = None if default is parameter.empty else default.__name__ if isinstance(default, type) else repr(default)
    return griffe.Parameter(parameter.name, kind=griffe.ParameterKind[parameter.kind.name.lower()], default=shown)
