"""The values in a graph, and any set of its nodes as a graph of its own."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.compare.context import is_distributed
from compilecheck.worker.compare.graph import is_local
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.lending import address
from compilecheck.worker.hooks.graph_runs import Graph
from compilecheck.worker.locate.runs import GraphRun, copies

Values = Mapping[Any, Any]  # for each node
_SWITCHES = {"_set_grad_enabled", "_enter_autocast", "_exit_autocast", "_enter_inference_mode", "_exit_inference_mode"}
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_VIEWS = {"view", "reshape", "transpose", "t", "permute", "squeeze", "unsqueeze", "expand", "getitem", "_unsafe_view"}


def example(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def is_dynamic(graph: Graph) -> bool:
    return any(isinstance(example(node), _SYMBOLS) for node in graph.nodes)


def operator_of(node: Any) -> str:
    target = node.target
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if node.op == "call_method":
        return f"Tensor.{target}"
    name, module = getattr(target, "__name__", str(target)), getattr(target, "__module__", None) or "torch"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{name}"
    return f"{'torch.nn.functional' if module == 'torch._C._nn' else module.lstrip('_')}.{name}"


def is_view(node: Any) -> bool:
    return getattr(node.target, "is_view", False) or not _VIEWS.isdisjoint(operator_of(node).split("."))


def is_pointwise(node: Any) -> bool:
    casts = ("prims.convert_element_type", "aten.full", "prims.iota", "aten.scalar_tensor", "aten.copy_")
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or operator_of(node).startswith(casts)


def writes_back(node: Any) -> bool:
    """An ATen graph ends with one such copy for each input that the program changes."""
    return node.target is torch.ops.aten.copy_.default


def _with_write_backs(chosen: Sequence[Any]) -> list[Any]:
    """Nodes that read an input and make its new value may be compiled to work in its memory."""
    read = {each for node in chosen for each in node.all_input_nodes}
    writes = (user for node in chosen for user in node.users if writes_back(user) and user.args[1] is node)
    return [*chosen, *(each for each in writes if each.args[0] in read and each not in chosen)]


def _with_shared_views(graph: Graph, chosen: Sequence[Any], values: Values) -> list[Any]:
    """Inputs that share memory cannot be made up for a reproducer, so the piece makes such views itself."""

    def views_behind(node: Any) -> list[Any]:
        """It starts with the node, and ends with the one that owns the memory."""
        is_alias = node.op.startswith("call_") and is_view(node) and node not in chosen and not unpacks(node)
        pair = [values[each] for each in (node, *node.all_input_nodes[:1])] if is_alias else []
        places = [address(each) for each in pair if isinstance(each, torch.Tensor)]
        shares = len(places) == 2 and places[0] is not None and places[0] == places[1]
        return [node, *views_behind(node.all_input_nodes[0])] if shares else [node]

    chains = [views_behind(each) for each in {each for node in chosen for each in node.all_input_nodes}]
    owners = Counter(chain[-1] for chain in chains)
    inside = {*chosen, *(view for *views, owner in chains if owners[owner] > 1 for view in views)}
    return [node for node in graph.nodes if node in inside]


def _is_weight(node: Any) -> bool:
    """A module's parameter or buffer in Dynamo's graph. The compiler counts on it to outlive the call."""
    return node.op == "placeholder" and bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def _needs_a_copy(node: Any, users: set[Any], values: Values) -> bool:
    """As an input of a piece, a result with a gradient becomes a leaf, which no operator may change in place."""
    if node.op == "placeholder" or getattr(tensor := values[node], "grad_fn", None) is None:
        return False
    assigns = any(user.target is operator.setitem and user.args[0] is node for user in users)
    return assigns or (tensor._version > 0 and any(values[user] is tensor for user in users))


def _switches_mode(node: Any) -> bool:
    """Dynamo's graph has such a node at each end of a `with` block for gradients, autocast or inference."""
    return node.op == "call_function" and getattr(node.target, "__name__", "") in _SWITCHES


def _with_modes(graph: Graph, chosen: Sequence[Any]) -> list[Any]:
    """The chosen nodes, inside those blocks of the graph that hold any of them."""
    inside = set(chosen)
    kept: list[Any] = []
    for node in (each for each in graph.nodes if each in inside or _switches_mode(each)):
        # Dynamo records a switch of gradients only if it changes the mode, so two in a row cancel.
        last = kept[-1] if kept and _switches_mode(kept[-1]) and _switches_mode(node) else None
        if last and (last in node.args or last.target is node.target is torch._C._set_grad_enabled):
            kept.pop()
        else:
            kept.append(node)
    return kept


def unpacks(node: Any) -> bool:
    return node.target is operator.getitem and not isinstance(example(node.args[0]), torch.Tensor)


def is_random(node: Any) -> bool:
    if unpacks(node):
        return is_random(node.args[0])
    seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return (seeded and "attention" not in str(node.target)) or "rng_state" in str(node.target)


def is_torchs(node: Any) -> bool:
    """Or else it runs code of the program's: a custom operator, a Triton kernel, or a function of autograd."""
    if node.op != "call_function":
        return True
    op = operators.unwrapped(node.target, node.args)[0]
    return is_local(op) and not any(word in str(op) for word in ("triton_kernel", "autograd_function"))


def is_given(node: Any) -> bool:
    """Whether no piece may hold it, since it would draw other random numbers or talk to another rank."""
    return is_random(node) or (is_distributed() and not is_torchs(node))


def with_neighbours(graph: Graph, chosen: Sequence[Any]) -> list[Any]:
    """They decide how the nodes are laid out and fused. Views between them do not count as a step."""
    found, pending = set(chosen), list(chosen)
    while pending:
        node = pending.pop()
        near = [each for each in (*node.all_input_nodes, *node.users) if each not in found and not is_given(each)]
        found.update(near)
        pending += filter(is_view, near)
    return operations([node for node in graph.nodes if node in found])


def operations(nodes: Sequence[Any]) -> list[Any]:
    """The nodes that compute or change tensors. Only they can be at fault."""

    def computes(node: Any) -> bool:
        leaves = pytree.tree_leaves(example(node))
        return node.target is operator.setitem or any(isinstance(each, torch.Tensor) for each in leaves)

    return [node for node in nodes if node.op.startswith("call_") and not unpacks(node) and computes(node)]


def evaluate(run: GraphRun, replace: Callable[[Any, Any], Any] = lambda node, value: value) -> dict[Any, Any]:
    """Eager's value for each node. `replace` may give another value for the later nodes to use."""
    graph = run.graph
    values: dict[Any, Any] = {}
    inputs = iter(copies(run.inputs or []))
    with run.as_it_ran():
        for node in graph.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "placeholder":
                value = next(inputs)
                # A leaf may not be written to, but what the program gave may have been no leaf.
                values[node] = value.clone() if getattr(value, "requires_grad", False) and run.parent is None else value
            elif node.op == "get_attr":
                values[node] = graph.constants[node.target]
            elif node.op == "call_method":
                values[node] = replace(node, getattr(args[0], node.target)(*args[1:], **kwargs))
            elif node.op != "output":
                function = graph.constants[node.target] if node.op == "call_module" else node.target
                values[node] = replace(node, function(*args, **kwargs))
    return values


class MadeUp(dict[Any, Any]):
    """Zeros of the right layout for each node, for a graph that never got as far as running."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __missing__(self, node: Any) -> Any:
        if node.op == "get_attr":
            return self._graph.constants[node.target]
        return pytree.tree_map(_like, example(node))


def _like(value: Any) -> Any:
    if isinstance(value, _SYMBOLS):
        return value.node.hint
    if not isinstance(value, torch.Tensor):
        return value
    shape, strides = ([_like(each) for each in sizes] for sizes in (value.shape, value.stride()))
    tensor = torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)
    tensor.untyped_storage().fill_(0)
    return tensor.requires_grad_(value.requires_grad)


@dataclass
class Subgraph:
    module: Any
    inputs: list[Any]
    makers: list[Any]  # for each output, the node of the whole graph that gives it

    def for_dynamo(self) -> Callable[..., Any]:
        """Its function, with `with` statements again: Dynamo 2.9 cannot trace the nodes that it made of them."""
        if not any(map(_switches_mode, self.module.graph.nodes)):
            return self.module.forward
        own = torch.fx.GraphModule(self.module, self.module.graph.__deepcopy__())
        with own.graph.on_generate_code(lambda _: _with_statements):
            own.recompile()
        return own.forward


def _with_statements(body: list[str]) -> list[str]:
    lines, depth = [], 0
    for line in "".join(body).splitlines():
        if entered := re.search(r"\._enter_(autocast|inference_mode)(\([^;]*\))", line):
            lines.append(f"{'    ' * depth}with torch.{entered[1]}{entered[2]}:")
            depth += 1
        elif re.search(r"\._exit_(autocast|inference_mode)\(", line):
            depth -= 1
        else:
            lines.append("    " * depth + line)
    return ["\n".join(lines)]


def cut(graph: Graph, chosen: Sequence[Any], values: Values, apart: bool = False, sizes_in: bool = False) -> Subgraph:
    """`apart` gives every node inputs of its own, and returns them all. With `sizes_in`, sizes are inputs too."""
    chosen = chosen if apart else _with_write_backs(_with_shared_views(graph, chosen, values))
    piece, inside, inputs = torch.fx.Graph(), set(chosen), []
    made: dict[Any, Any] = {}
    constants: dict[str, Any] = {}
    start = piece.output(None)
    given: dict[Any, Any] = {}

    def feed(value: Any, is_weight: bool) -> Any:
        if is_weight and type(value) in (torch.Tensor, torch.nn.Parameter):
            value = torch.nn.Parameter(value.detach(), value.requires_grad)
        elif isinstance(value, torch.Tensor):
            value = value.detach().requires_grad_(value.requires_grad)
        if isinstance(value, torch.Tensor) or (sizes_in and type(value) is int):
            inputs.append(value)
            with piece.inserting_before(next(each for each in piece.nodes if each.op != "placeholder")):
                node = piece.placeholder(f"input_{len(inputs)}")
            node.target = node.name  # which is unique, also among nodes that nn.Sequential has named alike
            return node
        if isinstance(value, torch.nn.Module):
            constants[name := f"part_{len(constants)}"] = value
            return piece.get_attr(name)
        return value

    def argument(node: Any) -> Any:
        if not apart and node not in made and unpacks(node) and node.args[0] in inside:
            made[node] = piece.node_copy(node, made.__getitem__)
        if not apart and node in made:
            return made[node]
        if apart or node not in given:
            given[node] = pytree.tree_map(lambda value: feed(value, _is_weight(node)), values[node])
            if _needs_a_copy(node, inside.intersection(node.users), values):
                given[node] = piece.call_method("clone", (given[node],))
        return given[node]

    def is_used_outside(node: Any) -> bool:
        return any(is_used_outside(user) if unpacks(user) else user not in inside for user in node.users)

    def returned(node: Any) -> list[Any]:
        if isinstance(value := example(node), tuple | list):
            used = {user.args[1] for user in node.users if unpacks(user)} or range(len(value))
            return [
                piece.call_function(operator.getitem, (made[node], n)) for n in sorted(used) if value[n] is not None
            ]
        return [made[node] if value is not None else argument(node.args[0])]  # an assignment gives its target

    with piece.inserting_before(start):
        for node in _with_modes(graph, chosen):
            made[node] = piece.node_copy(node, made.__getitem__ if _switches_mode(node) else argument)
            if node.op == "call_module":
                constants[node.target] = graph.constants[node.target]
        wanted = [node for node in chosen if apart or is_used_outside(node) or not node.users]
        results = [(node, output) for node in wanted for output in returned(node)]
    start.args = (tuple(output for _, output in results),)
    for node in piece.nodes:
        node.meta = {}  # it describes fake tensors of another compile
    return Subgraph(torch.fx.GraphModule(constants, piece), inputs, [node for node, _ in results])
