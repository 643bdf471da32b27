"""Makes k2 on the CPU take the algorithms that it takes on a card.

They are lambdas, which the CPU can run as well. k2 chooses by the device in two places: its
`intersect`, which `compose` calls, and its `remove_epsilon`.
"""

from __future__ import annotations

import sys
from functools import partial, partialmethod
from typing import Any, Callable

OPTION = "as_on_a_card"
"""Every workload accepts this option, and none sees it."""

_redirected: set[str] | None = None


def begin() -> None:
    global _redirected
    _redirected = _redirected or set()
    redirect_imported()


def redirect_imported() -> None:
    """Call it again after an import. It does nothing before `begin`."""
    for name, redirect in (("torch", _hide_cards), ("k2", _redirect_k2)):
        # k2 imports torch, and has its classes only later.
        is_ready = hasattr(sys.modules.get(name), "Fsa" if name == "k2" else "cuda")
        if _redirected is not None and is_ready and name not in _redirected:
            _redirected.add(name)
            redirect(sys.modules[name])


def _hide_cards(torch: Any) -> None:
    def refuse() -> None:
        raise RuntimeError(
            "It asks for a card, but a prediction runs it on the CPU. Choose the device with "
            "torch.cuda.is_available(), or take it from {device} or from `setup`'s argument."
        )

    torch.cuda.is_available, torch.cuda._lazy_init = lambda: False, refuse


def _redirect_k2(k2: Any) -> None:
    native: Any = sys.modules["_k2"]
    native.intersect = partial(_intersect, native.intersect)
    # Only the host's algorithm needs sorted arcs, and k2 asks this before it insists on them.
    k2.Fsa.is_cpu = lambda _: sys._getframe(1).f_locals.get("treat_epsilons_specially", True)
    for name in {"remove_epsilon", "remove_epsilon_and_add_self_loops"} & set(vars(native)):
        setattr(native, name, partial(_remove_epsilon, getattr(native, name)))
    if hasattr(getattr(k2, "RaggedTensor", None), "sort_"):
        k2.RaggedTensor.sort_ = partialmethod(_sort, k2.RaggedTensor.sort_)


def _intersect(
    on_host: Callable[..., Any],
    left: Any,
    left_properties: int,
    right: Any,
    right_properties: int,
    treat_epsilons_specially: bool = True,
    need_arc_map: bool = True,
) -> Any:
    """As `PybindIntersect` in k2's fsa_algo.cu does for graphs on a card."""
    if treat_epsilons_specially:
        return on_host(left, left_properties, right, right_properties, True, need_arc_map)
    native, torch, k2 = (sys.modules[name] for name in ("_k2", "torch", "k2"))
    lefts, rights = native.fsa_to_fsa_vec(left), native.fsa_to_fsa_vec(right)
    partners = torch.arange(rights.dim0(), dtype=torch.int32) * int(lefts.dim0() > 1)
    is_sorted = bool(left_properties & k2.fsa_properties.ARC_SORTED)
    arcs, *arc_maps = native.intersect_device(
        lefts, left_properties, rights, right_properties, partners, need_arc_map, is_sorted
    )
    is_single = left.num_axes() == right.num_axes() == 2
    return (arcs.index(0, 0)[0] if is_single else arcs), *arc_maps


def _remove_epsilon(remove: Callable[..., Any], arcs: Any, *properties: int) -> Any:
    """k2 takes the host's algorithm only for a graph that it knows to have no cycle."""
    acyclic = sys.modules["k2"].fsa_properties.TOPSORTED_AND_ACYCLIC
    return remove(arcs, *(known & ~acyclic for known in properties))


def _sort(ragged: Any, sort: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """A card merges between two copies. The CPU has no block from which to derive their size."""
    torch, order = sys.modules["torch"], sort(ragged, *arguments, **keywords)
    copies = [torch.empty(ragged.numel(), dtype=ragged.dtype)]
    copies += [] if order is None else [torch.empty_like(order)]
    return order
