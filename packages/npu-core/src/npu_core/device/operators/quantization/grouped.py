"""Many matrix products in one call, such as those of a mixture of experts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from npu_core.device.operators.checks import (
    FLOATS,
    HALVES,
    Refusal,
    is_950,
    not_simulated,
    refusal,
    require_absent,
    require_choice,
    require_dtype,
    require_given,
    require_rank,
)
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import INT4, DType, dtype_of, storage_dtype
from npu_core.device.operators.quantization.experts import Expert, scaled_tokens, typed
from npu_core.device.operators.quantization.factors import Factor, require_untransposed
from npu_core.device.operators.quantization.groups import (
    ENDS,
    MAX_GROUPS,
    PAIRS,
    SIZES,
    by_expert,
    has_values,
    read_groups,
)

Tensors = Sequence[Tensor]

_UNGROUPED, _BY_ROWS, _BY_DEPTH = -1, 0, 2
_MAX_TENSORS = 128
_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    0: lambda x: x,
    1: torch.relu,
    2: lambda x: functional.gelu(x, approximate="tanh"),
    4: lambda x: x * torch.sigmoid(1.702 * x),
    5: functional.silu,
}
_LISTS = (
    "Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None, Tensor[]? offset=None,"
    " Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None"
)
_MODES = (
    "Tensor[]? activation_input=None, Tensor[]? activation_quant_scale=None, Tensor[]? activation_quant_offset=None,"
    " int? split_item=0, int? group_type=None, int? group_list_type=0, int? act_type=0"
)


@operator(
    f"npu_grouped_matmul({_LISTS}, Tensor? group_list=None, {_MODES}, int[]? tuning_config=None,"
    " int? output_dtype=None, int? x_dtype=None, int? weight_dtype=None, int? scale_dtype=None,"
    " int? per_token_scale_dtype=None) -> Tensor[]",
    one_kernel=True,
)
def npu_grouped_matmul(
    group_list: Tensor | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    tuning_config: Sequence[int] | None,
    output_dtype: int | None,
    **arguments: Any,
) -> list[Tensor]:
    """Multiplies each group of rows of `x` by its own weight, with or without quantisation.

    `group_type` 0 splits the rows, 2 splits the depth, and -1 pairs the tensors of the two lists. Rows after the last
    group hold poison. With int8 times int4, `bias` must be 8 times the sum of each scaled column. These are not
    simulated: `offset`, a `per_token_scale` for each group, and `group_type=2` with scales or several weights.
    """
    if group_type not in (_UNGROUPED, _BY_ROWS, _BY_DEPTH):
        raise Refusal(f"The group type must be -1, 0 or 2, and group_type is {group_type}")
    kind = group_list_type or ENDS
    require_choice((ENDS, SIZES, PAIRS), group_list_type=kind)
    require_dtype([torch.int64], group_list=group_list)
    call = _Call(None if output_dtype is None else dtype_of(output_dtype), **arguments)
    if group_type == _BY_DEPTH and len(call.weights) > 1:
        raise not_simulated("group_type=2 with several weights")
    splits = (0, 1) if group_type == _UNGROUPED else (2, 3)
    require_choice(splits, **{f"split_item, with group_type={group_type},": split_item or 0})
    if call.is_in_halves and not is_950():
        # The kernel reads the list as sizes whatever this says.
        require_choice([SIZES], **{"group_list_type, with int8 times int4,": kind})
    if group_type == _UNGROUPED:
        require_absent("with group_type=-1", group_list=group_list)
        return call.pair_by_pair()
    if group_type == _BY_DEPTH:
        return [call.by_depth(group_list, kind)]
    return [call.by_rows(group_list, kind)]


@operator(
    f"npu_grouped_matmul.List({_LISTS}, int[]? group_list=None, {_MODES}, ScalarType? output_dtype=None) -> Tensor[]",
    one_kernel=True,
)
def npu_grouped_matmul_with_list(
    group_list: Sequence[int] | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: torch.dtype | None,
    **arguments: Any,
) -> list[Tensor]:
    """The older form, whose `group_list` is a Python list of the ends of the groups of rows."""
    require_choice(range(4), split_item=split_item or 0)
    require_choice((None, _UNGROUPED, _BY_ROWS), group_type=group_type)
    require_choice((None, 0), group_list_type=group_list_type, act_type=arguments["act_type"])
    require_absent("when group_list is a list", per_token_scale=arguments["per_token_scale"] or None)
    call = _Call(output_dtype, **arguments)
    require_rank(2, weight=call.weights[0])
    if not group_list and split_item not in (2, 3):
        return call.pair_by_pair()
    rows = sum(x.shape[0] for x in call.inputs)
    if group_list and group_list[-1] != rows:
        raise Refusal(f"group_list ends at {group_list[-1]}, and must end at the number of rows, {rows}")
    if split_item in (2, 3) or not group_list:
        return [call.by_rows(group_list or None, ENDS)]
    require_choice([1], **{"the number of tensors in x": len(call.inputs)})
    groups = read_groups("group_list", group_list, ENDS, call.count, rows)
    return [call.multiply(call.tokens().rows(group.span), group.expert) for group in groups]


class _Call:
    """The arguments that both forms share."""

    def __init__(
        self,
        result: DType | None,
        x: Tensors,
        weight: Tensors,
        offset: Tensors | None,
        per_token_scale: Tensors | None,
        activation_input: Tensors | None,
        activation_quant_scale: Tensors | None,
        activation_quant_offset: Tensors | None,
        act_type: int | None,
        x_dtype: int | None = None,
        weight_dtype: int | None = None,
        scale_dtype: int | None = None,
        per_token_scale_dtype: int | None = None,
        **by_group: Tensors | None,
    ) -> None:
        lengths = {"the number of tensors in x": len(x), "the number of tensors in weight": len(weight)}
        require_choice(range(1, _MAX_TENSORS + 1), **lengths)
        require_absent(
            "on every chip",
            activation_input=activation_input or None,
            activation_quant_scale=activation_quant_scale or None,
            activation_quant_offset=activation_quant_offset or None,
        )
        if offset:
            raise not_simulated("offset")
        if per_token_scale and (len(per_token_scale), len(x)) != (1, 1):
            raise refusal("x or per_token_scale has several tensors", "one of each")
        self.inputs = [Factor.of("x", tensor, x_dtype) for tensor in x]
        self.weights, self._weight_dtype, self._scale_dtype = weight, weight_dtype, scale_dtype
        self._token_scale = typed(per_token_scale[0], per_token_scale_dtype) if per_token_scale else None
        self._result = result or x[0].dtype
        self._is_stacked = len(weight) == 1 and weight[0].ndim == 3
        self.count = weight[0].shape[0] if self._is_stacked else len(weight)
        require_choice(range(1, MAX_GROUPS + 1), **{"the number of groups": self.count})
        self._parts = {
            name: by_expert(name, tensors, self.count, stacked=self._is_stacked)
            for name, tensors in {"weight": weight, **by_group}.items()
            if tensors
        }
        self._first = self._expert(0)
        for number in range(len(weight)):
            self._expert(number).require_dtypes(self.inputs[min(number, len(x) - 1)], self._token_scale, self._result)
        self.is_in_halves = (self.inputs[0].dtype, self._first.weight.dtype) == (torch.int8, INT4)
        has_activations = x[0].dtype == torch.int8 == self._first.weight.dtype and self._result in HALVES
        require_choice(list(_ACTIVATIONS) if has_activations else [0], act_type=act_type or 0)
        self._activation = _ACTIVATIONS[act_type or 0]

    def tokens(self) -> Factor:
        require_rank(2, x=self.inputs[0].codes)
        require_untransposed(self.inputs[0])
        return scaled_tokens(self.inputs[0], self._token_scale)

    def multiply(self, x: Factor, expert: int) -> Tensor:
        return self._activation(self._expert(expert).apply(x, self._result)).to(storage_dtype(self._result))

    def pair_by_pair(self) -> list[Tensor]:
        if len(self.inputs) != self.count:
            raise Refusal(f"x has {len(self.inputs)} tensors for {self.count} weights")
        if self._token_scale is not None:
            raise refusal("per_token_scale is given", "it only with group_type=0")
        for x in self.inputs:
            require_rank(range(2, 7), x=x.codes)
            require_untransposed(x)
        return [self.multiply(x, number) for number, x in enumerate(self.inputs)]

    def by_rows(self, group_list: Tensor | Sequence[int] | None, kind: int) -> Tensor:
        columns = self._first.weight.shape[1]
        for number in range(1, len(self.weights)):
            require_choice([columns], **{f"n of weight[{number}]": self._expert(number).weight.shape[1]})
        if len(self.inputs) > 1:
            return self._joined(group_list, kind)
        require_given("to split the rows of one tensor", group_list=group_list)
        assert group_list is not None
        x = self.tokens()
        for number in range(len(self.weights)):
            self._expert(number).scaled_weight(x)  # Weights that get no rows must fit too.
        result = x.codes.new_empty((x.shape[0], columns), dtype=storage_dtype(self._result))
        for group in read_groups("group_list", group_list, kind, self.count, x.shape[0]):
            if group.stop > group.start:
                result[group.span] = self.multiply(x.rows(group.span), group.expert)
        return result

    def by_depth(self, group_list: Tensor | None, kind: int) -> Tensor:
        """This is the gradient of the weights: the transposed tokens times the gradient of the result."""
        x, weight = self.inputs[0], self._first.weight
        if x.dtype not in FLOATS or x.dtype != weight.dtype:
            raise not_simulated("group_type=2 with scales")
        require_given("with group_type=2", group_list=group_list)
        assert group_list is not None
        require_absent("with group_type=2", bias=self._first.bias)
        require_choice([1], **{"the number of tensors in x": len(self.inputs)})
        require_rank(2, x=x.codes, weight=self.weights[0])
        require_untransposed(weight)
        if not x.codes.mT.is_contiguous():
            raise refusal("x is not a transposed view", "the transpose of a contiguous (k, m) tensor with group_type=2")
        self._first.scaled_weight(x)
        result = x.codes.new_zeros((group_list.shape[0], x.shape[0], weight.shape[1]))
        for group in read_groups("group_list", group_list, kind, group_list.shape[0], x.shape[1]):
            result[group.expert] = x.codes[:, group.span].float() @ weight.codes[group.span].float()
        return result

    def _joined(self, group_list: Tensor | Sequence[int] | None, kind: int) -> Tensor:
        """Each tensor of x is a group, so a list can only repeat their sizes."""
        for x in self.inputs:
            require_rank(2, x=x.codes)
        sizes = [x.shape[0] for x in self.inputs]
        if group_list is not None and (not isinstance(group_list, Tensor) or has_values(group_list)):
            groups = read_groups("group_list", group_list, kind, self.count, sum(sizes))
            if (listed := [group.stop - group.start for group in groups]) != sizes:
                raise Refusal(f"group_list gives the sizes {listed}, and the tensors of x have {sizes} rows")
        return torch.cat(self.pair_by_pair())

    def _expert(self, number: int) -> Expert:
        part = {name: tensors[number] for name, tensors in self._parts.items()}
        require_rank(2, weight=part["weight"])
        return Expert(
            Factor.of("weight", part["weight"], self._weight_dtype, beside=self.inputs[0]),
            part.get("bias"),
            typed(part.get("scale"), self._scale_dtype),
            part.get("antiquant_scale"),
            part.get("antiquant_offset"),
        )
