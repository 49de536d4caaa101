"""Copying any method's belief, and turning it into plain data and back.

Reading imports nothing and calls no constructor. It makes only objects of the method's own classes, and takes the
method's parts and any functions from the running program.
"""

import copy
import inspect
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator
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
        self._names = {id(part): name for name, part in self._shared.items()}

    def copy(self, belief: Belief) -> Belief:
        return copy.deepcopy(belief, {id(part): part for part in self._shared.values()})

    def to_data(self, belief: Belief) -> dict[str, Any]:
        """Nested lists, scalars and tensors of bytes."""
        writer = _Writer(self._names, self._vocabulary())
        return {"belief": writer.written(belief, "belief"), "memory": writer.memory}

    def from_data(self, data: dict[str, Any]) -> Belief:
        """Raises ValueError, or the like, if `to_data` did not write it."""
        vocabulary = self._vocabulary()
        belief = _Reader(self._shared, vocabulary, data["memory"], self._method.device).read(data["belief"])
        if type(belief) is not type(vocabulary.fresh) or vars(vocabulary.fresh).keys() - vars(belief).keys():
            raise ValueError("The method now keeps another kind of belief.")
        return belief

    def _vocabulary(self) -> "_Vocabulary":
        with torch.random.fork_rng(devices=[]):
            return _Vocabulary(self._method, self._method.belief(1, self._inference), set(self._names))


class _Vocabulary:
    """The classes and functions that a file may name."""

    def __init__(self, method: Method, fresh: Belief, seen: set[int]) -> None:
        self.fresh = fresh
        held = list(_reachable(fresh, seen))
        ancestors = (
            kind for each in (method, fresh) for kind in type(each).__mro__ if issubclass(kind, Method | Belief)
        )
        self._packages = {kind.__module__.partition(".")[0] for kind in ancestors}
        self._met = {_name(type(each)): type(each) for each in (*method.modules(), *held) if hasattr(each, "__dict__")}
        functions = [getattr(each, "__func__", each) for each in held]
        # A closure could hold state, which would be lost in silence.
        self.functions = {_name(each): each for each in functions if _is_function(each) and not _is_closure(each)}

    def class_named(self, name: str) -> Any:
        """One that the method or a fresh belief holds, or that its own package defines. Otherwise None."""
        kind, module = self._met.get(name), name.partition(":")[0]
        if kind is None and module.partition(".")[0] in self._packages and module in sys.modules:
            defined = (each for each in vars(sys.modules[module]).values() if isinstance(each, type))
            kind = next((each for each in defined if _name(each) == name), None)
        return kind if kind and (_is_record(kind) or _is_plain(kind)) else None


class _Writer:
    def __init__(self, shared: dict[int, str], vocabulary: _Vocabulary) -> None:
        self._shared, self._vocabulary = shared, vocabulary
        self._numbers: dict[int, int] = {}  # of the objects met so far, which may be met again
        self._kept: list[Any] = []  # so that no id is used twice
        self._blocks: dict[int, int] = {}
        self.memory: list[Tensor] = []  # whole storages, so that views stay views

    def written(self, value: Any, path: str) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._shared:
            return ["shared", self._shared[id(value)]]
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)]]
        self._numbers[id(value)] = number = len(self._kept)
        self._kept.append(value)
        return ["new", number, *self._parts(value, path)]

    def _parts(self, value: Any, path: str) -> list[Any]:
        kind, known = type(value), self._vocabulary

        def each_of(items: Any) -> list[Any]:
            return [self.written(item, f"{path}[{index}]") for index, item in enumerate(items)]

        if kind in (Tensor, nn.Parameter):
            layout = [list(value.shape), list(value.stride()), value.storage_offset()]
            return ["tensor", self._block(value), str(value.dtype), layout, value.requires_grad, kind is nn.Parameter]
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
            return ["array", np.array(value), kind is np.ndarray]
        if kind in SEQUENCES.values():
            return ["sequence", kind.__name__, each_of(value)]
        if kind is deque:
            return ["deque", each_of(value), value.maxlen]
        if kind in MAPPINGS.values():
            return ["mapping", kind.__name__, each_of(value), each_of(value.values())]
        if kind is torch.Generator:
            return ["generator", value.get_state()]
        if kind in (torch.device, torch.dtype):
            return [kind.__name__, str(value)]
        if inspect.ismethod(value):
            return ["method", self.written(value.__func__, path), self.written(value.__self__, path)]
        if _is_function(value) and known.functions.get(_name(value)) is value:
            return ["function", _name(value)]
        if known.class_named(_name(kind)) is kind:
            if _is_record(kind):
                return ["record", _name(kind), each_of(value)]
            fields = {name: self.written(part, f"{path}.{name}") for name, part in vars(value).items()}
            return ["object", _name(kind), fields]
        raise UsageError(
            f"This belief cannot be saved, since {path} is a {kind.__name__}. Keep a belief's state in tensors, "
            "arrays, numbers, Python's containers and plain classes of the method's own package."
        )

    def _block(self, tensor: Tensor) -> int:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._blocks:
            self._blocks[storage.data_ptr()] = len(self.memory)
            self.memory.append(torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage))
        return self._blocks[storage.data_ptr()]


class _Reader:
    def __init__(self, shared: dict[str, Any], known: _Vocabulary, memory: list[Tensor], device: torch.device) -> None:
        self._shared, self._known, self._device = shared, known, device
        self._memory = [block.to(device, copy=True) for block in memory]
        self._made: dict[int, Any] = {}

    def read(self, node: Any) -> Any:
        match node:
            case ["shared", name]:
                return self._shared[name]
            case ["again", number]:
                return self._made[number]
            case ["new", number, "object", name, fields]:
                made: Any = object.__new__(self._known.class_named(name))
                self._made[number] = made  # first, since its parts may refer to it
                vars(made).update({field: self.read(part) for field, part in fields.items()})
                return made
            case ["new", number, *parts]:
                self._made[number] = self._value(parts)
                return self._made[number]
        return node

    def _value(self, parts: list[Any]) -> Any:
        match parts:
            case ["tensor", block, dtype, layout, requires_grad, is_parameter]:
                memory = self._memory[block]
                flat = memory.view(DTYPES[dtype]) if len(memory) else memory.to(DTYPES[dtype])
                tensor = flat.as_strided(*layout).detach().requires_grad_(requires_grad)
                return nn.Parameter(tensor, requires_grad) if is_parameter else tensor
            case ["array", array, is_array]:
                return array.copy() if is_array else array[()]
            case ["sequence", kind, items]:
                return SEQUENCES[kind](list(map(self.read, items)))
            case ["deque", items, most]:
                return deque(map(self.read, items), most)
            case ["mapping", kind, keys, values]:
                return MAPPINGS[kind](zip(list(map(self.read, keys)), map(self.read, values), strict=True))
            case ["generator", state]:
                return torch.Generator().set_state(state)
            case ["device", _]:
                return self._device
            case ["dtype", name]:
                return DTYPES[name]
            case ["method", function, owner]:
                return self.read(function).__get__(self.read(owner))
            case ["function", name]:
                return self._known.functions[name]
            case ["record", name, items]:
                return tuple.__new__(self._known.class_named(name), map(self.read, items))
        raise ValueError(f"Nothing is known as {parts[0]!r}.")


def _reachable(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen.add(id(value))
    yield value
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple | deque):
        parts = list(value)
    else:
        parts = list(vars(value).values()) if _is_plain(type(value)) else []
    for part in parts:
        yield from _reachable(part, seen)


def _name(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def _is_function(value: Any) -> bool:
    return inspect.isfunction(value) or inspect.isbuiltin(value)


def _is_closure(function: Any) -> bool:
    return inspect.isfunction(function) and bool(set(function.__code__.co_freevars) - {"__class__"})


def _is_record(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _is_plain(kind: type) -> bool:
    """Whether all of an instance's state is in its `__dict__`."""
    has_slots = any(vars(each).get("__slots__") for each in kind.__mro__)
    return kind.__new__ is object.__new__ and bool(kind.__dictoffset__) and not has_slots
