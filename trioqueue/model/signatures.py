"""Reads users' functions and classes, whose annotations may name what is not defined yet, or ever.

The usual ways evaluate them all, and so raise `NameError`.
"""

import inspect
from annotationlib import Format, get_annotations
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any], *, unwrap: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=unwrap, annotation_format=Format.FORWARDREF)


def annotations_of(owner: Callable[..., Any]) -> dict[str, Any]:
    return get_annotations(owner, format=Format.FORWARDREF)
