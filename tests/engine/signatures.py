"""Comparing traced uses with a real TensorRT module, by the signatures that pybind11 writes into its docstrings.

As a script it takes a module's name, reads the uses as JSON on stdin, and prints the problems as JSON.
"""

import importlib
import json
import re
import sys

#: What else pybind11 calls a parameter that takes a Python value of this type.
_ACCEPTED_AS = {
    "int": {"SupportsInt", "SupportsIndex"},
    "list": {"List", "Sequence", "Dims"},
    "tuple": {"Dims"},
    "bytes": {"buffer", "Buffer"},
    "IHostMemory": {"buffer", "Buffer"},
    "pybind11_object": {"capsule", "CapsuleType"},  # void*
}


class Mismatch(Exception): ...


def problems(module, uses):
    """`uses` are pairs of a chain and its place in the source."""
    found = []
    for chain, place in uses:
        try:
            _follow(module, chain)
        except Mismatch as mismatch:
            found.append((str(mismatch), place))
    return [f"{place}: {text}" for text, place in dict(reversed(found)).items()]


def _follow(module, chain):
    """What the chain ends in: the module, a class (which also stands for its instances) or a function."""
    current = module
    for action, *details in chain:
        if action == "call":
            is_class = isinstance(current, type)
            result = _call(module, current.__init__ if is_class else current, *details)
            current = current if is_class else result
            continue
        if not hasattr(current, details[0]):
            raise Mismatch(f"{getattr(current, '__name__', current)} has no {details[0]}")
        current = getattr(current, details[0])
        if action == "set":
            if not isinstance(current, property) or current.fset is None:
                raise Mismatch(f"{details[0]} cannot be set")
            _call(module, current.fset, [details[1]], [], receiver=True)
        elif isinstance(current, property):
            current = _call(module, current.fget, [], [], receiver=True)
    return current


def _call(module, function, arguments, named, receiver=False):
    """The class that the first matching overload returns."""
    given = [_classes(module, argument) for argument in arguments]
    keywords = {name: _classes(module, argument) for name, argument in named}
    pattern = rf"^(?:\d+\. )?(?:{function.__name__})?\((.*)\) -> (.*)$"
    overloads = re.findall(pattern, function.__doc__ or "", re.MULTILINE)
    for listing, result in overloads:
        parameters = [part.split(": ", 1) for part in re.split(r", (?=\w+: )", listing) if part]
        if receiver or (parameters and parameters[0][0] == "self"):
            del parameters[0]
        values = dict(zip((name for name, _ in parameters), given, strict=False)) | keywords
        complete = all(name in values or " = " in annotation for name, annotation in parameters)
        if complete and len(values) == len(given) + len(keywords) and values.keys() <= dict(parameters).keys():
            annotations = dict(parameters)
            if all(classes & _names(module, annotations[name]) for name, classes in values.items()):
                return next((getattr(module, name) for name in _names(module, result) if hasattr(module, name)), None)
    shown = ", ".join("|".join(sorted(classes)) for classes in (*given, *keywords.values()))
    raise Mismatch(f"{function.__name__}({shown}) matches none of {[listing for listing, _ in overloads]}")


def _classes(module, argument):
    """The names by which an annotation may accept this argument."""
    if argument[0] == "chain":
        names = [base.__name__ for base in getattr(_follow(module, argument[1]), "__mro__", ())]
    else:
        _, names, methods = argument
        for method, count in methods:
            _check_override(getattr(module, names[1]), method, count)
    return {alias for name in names for alias in (name, *_ACCEPTED_AS.get(name, ()))} - {"object", "pybind11_object"}


def _check_override(base, method, count):
    """TensorRT finds a callback by its name, so a misspelt one is simply never called."""
    text = f"{getattr(base, method).__doc__ if hasattr(base, method) else ''}\n{base.__doc__}"
    signature = re.search(rf"\b{method}\((self.*?)\)(?::| ->)", text)
    if not signature or signature[1].count(",") != count:
        raise Mismatch(f"{base.__name__} calls no {method} with {count} arguments")


def _names(module, annotation):
    """A class that was bound after the function keeps its C++ name, such as `nvinfer1::IRuntime`."""
    outer = re.split(r" = |\[", annotation)[0]
    names = {re.split(r"\.|::", option.strip())[-1] for option in outer.split("|")}
    return {name[1:] if "::" in outer and not hasattr(module, name) else name for name in names}


if __name__ == "__main__":
    real = importlib.import_module(sys.argv[1])
    print(json.dumps({"version": real.__version__, "problems": problems(real, json.load(sys.stdin))}))
