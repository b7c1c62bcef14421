"""Reads users' functions, whose annotations may name what is not defined yet, or ever.

From Python 3.14, the usual ways evaluate them all, and so raise `NameError`.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def signature_of(function: Callable[..., Any], *, unwrap: bool = True) -> inspect.Signature:
        return inspect.signature(
            function, follow_wrapped=unwrap, annotation_format=Format.FORWARDREF
        )

    def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
        return get_annotations(function, format=Format.FORWARDREF)

else:

    def signature_of(function: Callable[..., Any], *, unwrap: bool = True) -> inspect.Signature:
        return inspect.signature(function, follow_wrapped=unwrap)

    def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
        return getattr(function, "__annotations__", {})
