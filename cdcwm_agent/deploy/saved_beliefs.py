"""Copying any method's belief, and turning it into plain data and back.

Reading imports nothing and calls no constructor. It makes only objects of the method's own classes, and takes the
method's parts and any functions from the running program.
"""

import copy
import inspect
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, Inference, Method

SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, torch.Size)}
MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict)}
DTYPES = {str(each): each for each in vars(torch).values() if isinstance(each, torch.dtype)}


class Beliefs:
    """Those of one method, under one way of inference."""

    def __init__(self, method: Method, inference: Inference) -> None:
        self._method, self._inference = method, inference
        # What a belief may refer to, but does not own.
        self._shared: dict[str, Any] = {"inference": inference}
        for path, module in method.named_modules():
            parts = {**vars(module), **module._parameters, **module._buffers}
            self._shared[f"{path}:"] = module
            self._shared |= {f"{path}:{name}": part for name, part in parts.items() if hasattr(part, "__dict__")}

    def copy(self, belief: Belief) -> Belief:
        return copy.deepcopy(belief, {id(part): part for part in self._shared.values()})

    def to_data(self, belief: Belief) -> dict[str, Any]:
        """Nested lists, scalars and tensors of bytes."""
        known = self._fresh_and_known()[1]
        return self._written(belief, lambda key, thing: known.get(key))

    def from_data(self, data: dict[str, Any]) -> Belief:
        """Raises ValueError, or the like, if `to_data` did not write it."""
        fresh, known = self._fresh_and_known()
        memory = [block.to(self._method.device, copy=True) for block in data["memory"]]
        made: dict[int, Any] = {}

        def read(node: Any) -> Any:
            match node:
                case ["shared", name]:
                    return self._shared[name]
                case ["again", number]:
                    return made[number]
                # These are made before their parts, which may refer to them.
                case ["new", number, "object", name, fields]:
                    made[number] = object.__new__(known[_key("object", name)])
                    vars(made[number]).update({field: read(part) for field, part in fields.items()})
                case ["new", number, "sequence", "list", items]:
                    made.setdefault(number, []).extend(map(read, items))
                case ["new", number, "deque", items, most]:
                    made.setdefault(number, deque(maxlen=most)).extend(map(read, items))
                case ["new", number, "mapping", kind, keys, values]:
                    entries = made[number] = MAPPINGS[kind]()
                    entries.update(zip(list(map(read, keys)), map(read, values), strict=True))
                case ["new", number, *parts]:
                    made[number] = value(parts)
                case _:
                    return node
            return made[number]

        def value(parts: list[Any]) -> Any:
            match parts:
                case ["tensor", block, dtype, layout, requires_grad, is_parameter]:
                    flat = memory[block].view(DTYPES[dtype]) if len(memory[block]) else memory[block].to(DTYPES[dtype])
                    tensor = flat.as_strided(*layout).detach().requires_grad_(requires_grad)
                    return nn.Parameter(tensor, requires_grad) if is_parameter else tensor
                case ["array", array, is_array]:
                    return array.copy() if is_array else array[()]
                case ["sequence", kind, items]:
                    return SEQUENCES[kind](list(map(read, items)))
                case ["generator", state]:
                    return torch.Generator().set_state(state)
                case ["device" | "dtype" as kind, name]:
                    return self._method.device if kind == "device" else DTYPES[name]
                case ["method", function, owner]:
                    return read(function).__get__(read(owner))
                case ["function", name]:
                    return known[_key("function", name)]
                case ["record", name, items]:
                    return tuple.__new__(known[_key("record", name)], map(read, items))
            raise ValueError(f"Nothing is known as {parts[0]!r}.")

        belief = read(data["belief"])
        if type(belief) is not type(fresh) or vars(fresh).keys() - vars(belief).keys():
            raise ValueError("The method now keeps another kind of belief.")
        return belief

    def _fresh_and_known(self) -> tuple[Belief, dict[str, Any]]:
        """A file may name what a fresh belief or the method holds, and the classes of their own packages."""
        with torch.random.fork_rng(devices=[]):
            fresh = self._method.belief(1, self._inference)
        lineage = (kind for each in (self._method, fresh) for kind in type(each).__mro__)
        packages = {kind.__module__.partition(".")[0] for kind in lineage if issubclass(kind, Method | Belief)}
        classes = [
            each
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in packages
            for each in vars(module).values()
            if isinstance(each, type) and each.__module__ == name
        ]
        known = {_key(_form(each), _name(each)): each for each in (*classes, *map(type, self._method.modules()))}
        held: dict[str, Any] = {}
        self._written(fresh, held.setdefault)
        return fresh, known | held

    def _written(self, belief: Belief, look_up: Callable[[str, Any], Any]) -> dict[str, Any]:
        """A class or function is named only if `look_up(its key, itself)` gives it back."""
        shared = {id(part): name for name, part in self._shared.items()}
        met: dict[int, tuple[int, Any]] = {}  # numbered, and kept so that no id is used twice
        blocks: dict[int, tuple[int, Tensor]] = {}  # whole storages, so that views stay views

        def written(value: Any, path: str) -> Any:
            if value is None or type(value) in (bool, int, float, str):
                return value
            if id(value) in shared:
                return ["shared", shared[id(value)]]
            if id(value) in met:
                return ["again", met[id(value)][0]]
            met[id(value)] = len(met), value
            return ["new", len(met) - 1, *parts(value, path)]

        def each_of(items: Any, path: str) -> list[Any]:
            return [written(item, f"{path}[{index}]") for index, item in enumerate(items)]

        def parts(value: Any, path: str) -> list[Any]:
            if (kind := type(value)) in (Tensor, nn.Parameter):
                whole = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value.untyped_storage())
                block, _ = blocks.setdefault(whole.data_ptr(), (len(blocks), whole))
                layout = [list(value.shape), list(value.stride()), value.storage_offset()]
                return ["tensor", block, str(value.dtype), layout, value.requires_grad, kind is nn.Parameter]
            if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
                return ["array", np.array(value), kind is np.ndarray]
            if kind in SEQUENCES.values():
                return ["sequence", kind.__name__, each_of(value, path)]
            if kind is deque:
                return ["deque", each_of(value, path), value.maxlen]
            if kind in MAPPINGS.values():
                return ["mapping", kind.__name__, each_of(value, path), each_of(value.values(), path)]
            if kind is torch.Generator:
                return ["generator", value.get_state()]
            if kind in (torch.device, torch.dtype):
                return [kind.__name__, str(value)]
            if inspect.ismethod(value):
                return ["method", written(value.__func__, path), written(value.__self__, path)]
            named = value if inspect.isfunction(value) or inspect.isbuiltin(value) else kind
            if not (form := _form(named)) or look_up(_key(form, _name(named)), named) is not named:
                raise UsageError(
                    f"This belief cannot be saved, since {path} is a {kind.__name__}. Keep a belief's state in "
                    "tensors, arrays, numbers, Python's containers and plain classes of the method's own package."
                )
            if form == "object":
                return [form, _name(kind), {key: written(part, f"{path}.{key}") for key, part in vars(value).items()}]
            return [form, _name(kind), each_of(value, path)] if form == "record" else [form, _name(value)]

        return {"belief": written(belief, "belief"), "memory": [whole for _, whole in blocks.values()]}


def _name(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def _key(form: str, name: str) -> str:
    """Without the folders of our own modules, so that those can move."""
    return f"{form} " + re.sub(r"^cdcwm_agent\.(\w+\.)*", "cdcwm_agent.", name)


def _form(thing: Any) -> str:
    """Of a class or a function. Empty if it has state that would be lost in silence, as closures and slots do."""
    if not isinstance(thing, type):
        return "" if inspect.isfunction(thing) and set(thing.__code__.co_freevars) - {"__class__"} else "function"
    if issubclass(thing, tuple) and hasattr(thing, "_fields"):
        return "record"
    has_slots = any(vars(each).get("__slots__") for each in thing.__mro__)
    return "object" if thing.__new__ is object.__new__ and thing.__dictoffset__ and not has_slots else ""
