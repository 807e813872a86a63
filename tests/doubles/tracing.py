"""Recording what code asks of a module, so that the same requests can be put to other versions of it.

A use is a chain of steps from the module, such as: get `Builder`, call it, get `create_network`, call that.
"""

import ast
import enum
import sys
from pathlib import Path

import numpy as np

_PLAIN = (type(None), int, float, str, bytes, list, tuple, enum.Enum, np.ndarray)
#: Handed on as they are, because Python reads them through protocols that a proxy cannot offer.
_VALUES = ("Dims", "IHostMemory", "PyCapsule")


class Trace:
    def __init__(self):
        self.uses = {}
        #: The file, line and name of each attribute that was reached through a proxy.
        self.sites = set()

    def watch(self, module):
        return _Proxy(self, module, ())

    def unreached(self, path, roots):
        """Attributes in the source whose receiver is one of `roots`, or was seen to be traced, but that never ran."""
        nodes = list(ast.walk(ast.parse(Path(path).read_text())))
        caught = {inner for node in nodes if isinstance(node, ast.ExceptHandler) for inner in _uses_of(node)}
        attributes = [node for node in nodes if isinstance(node, ast.Attribute) and node.value not in caught]

        def reached(node):
            return any((str(path), line, node.attr) in self.sites for line in range(node.lineno, node.end_lineno + 1))

        def receiver(node):
            return ast.unparse(node.value)

        traced = {receiver(node) for node in attributes if reached(node)}
        return [
            f"{Path(path).name}:{node.lineno} {ast.unparse(node)}"
            for node in attributes
            if (receiver(node) in traced or receiver(node).split(".")[-1] in roots) and not reached(node)
        ]


class _Proxy:
    def __init__(self, trace, target, chain):
        vars(self).update(_trace=trace, _target=target, _chain=chain)

    def __getattr__(self, name):
        value = getattr(self._target, name)
        return self._wrap(value, self._note(("get", name), name))

    def __setattr__(self, name, value):
        self._note(("set", name, _describe(value)), name)
        setattr(self._target, name, _unwrap(value))

    def __call__(self, *arguments, **named):
        step = ("call", tuple(map(_describe, arguments)), tuple((k, _describe(v)) for k, v in named.items()))
        chain = self._note(step, None)
        return self._wrap(self._target(*map(_unwrap, arguments), **{k: _unwrap(v) for k, v in named.items()}), chain)

    def __int__(self):
        return int(self._target)

    def __mro_entries__(self, bases):
        return (self._target,)

    def _note(self, step, name):
        caller, chain = sys._getframe(2), (*self._chain, step)
        self._trace.uses.setdefault(chain, f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}")
        self._trace.sites.add((caller.f_code.co_filename, caller.f_lineno, name))
        return chain

    def _wrap(self, value, chain):
        is_error = isinstance(value, type) and issubclass(value, BaseException)
        if (
            isinstance(value, _PLAIN)
            or is_error
            or type(value).__name__ in _VALUES
            or hasattr(type(value), "__members__")
        ):
            return value
        return _Proxy(self._trace, value, chain)


def _uses_of(handler):
    """An exception may share its variable's name with something traced."""
    return [node for node in ast.walk(handler) if isinstance(node, ast.Name) and node.id == handler.name]


def _unwrap(value):
    return value._target if isinstance(value, _Proxy) else value


def _describe(value):
    """An argument: where it came from, or its classes and, for a subclass of ours, the methods that it defines."""
    if isinstance(value, _Proxy):
        return ("chain", value._chain)
    kind = type(value)
    ours = vars(kind) if "<locals>" in kind.__qualname__ else {}
    methods = tuple((name, f.__code__.co_argcount - 1) for name, f in ours.items() if callable(f) and name[0] != "_")
    return ("value", tuple(base.__name__ for base in kind.__mro__), methods)
