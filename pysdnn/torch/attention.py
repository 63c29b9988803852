"""Gives `nn.MultiheadAttention` four real `Linear` layers, and takes them away again.

PyTorch's module multiplies by its weights itself, so no hook sees a projection's input, and no
sparse layer can take its place.
"""

from typing import Any

import torch
from torch import Tensor, nn

_NAMES = ("q_proj", "k_proj", "v_proj")


class SplitAttention(nn.Module):
    """`nn.MultiheadAttention`, with `q_proj`, `k_proj`, `v_proj` and `out_proj` as modules."""

    _qkv_same_embed_dim = False  # keeps TransformerEncoderLayer from reading the weights
    in_proj_weight = in_proj_bias = None

    def forward(
        self: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Take and return what `nn.MultiheadAttention` does."""
        q, k, v = self.q_proj(query), self.k_proj(key), self.v_proj(value)
        turned = self.batch_first and query.dim() == 3
        if turned:
            q, k, v = (x.transpose(0, 1) for x in (q, k, v))
        # PyTorch's function handles every mask and option, and is given nothing to project.
        identity = torch.eye(self.embed_dim, dtype=q.dtype, device=q.device)
        arguments: tuple[Any, ...] = (
            *(q, k, v, self.embed_dim, self.num_heads, None, None, self.bias_k, self.bias_v),
            *(self.add_zero_attn, self.dropout, identity, None, self.training, key_padding_mask),
            *(need_weights, attn_mask, True, identity, identity, identity, None, None),
            *(average_attn_weights, is_causal),
        )
        y, weights = nn.functional.multi_head_attention_forward(*arguments)
        return self.out_proj(y.transpose(0, 1) if turned else y), weights


def split_attention(model: nn.Module) -> None:
    """Split every plain `nn.MultiheadAttention` of a model, in place."""
    for part in list(model.modules()):
        if type(part) is nn.MultiheadAttention:
            _split(part)
    keep_from_nesting(model)


def keep_from_nesting(model: nn.Module) -> None:
    """`TransformerEncoder` reads a split attention's missing weight before it nests a batch."""
    for part in model.modules():
        if isinstance(part, nn.TransformerEncoder) and SplitAttention in map(type, part.modules()):
            part.use_nested_tensor = False


def join_attention(model: nn.Module) -> None:
    """Undo `split_attention`, once the projections have dense weights."""
    for part in list(model.modules()):
        if type(part) is SplitAttention:
            _join(part)


def _split(attention: Any) -> None:
    own = attention._parameters
    packed, bias = own.pop("in_proj_weight"), own.pop("in_proj_bias")
    separate = [own.pop(f"{name}_weight") for name in _NAMES]
    weights: list[Any] = separate if packed is None else _thirds(packed)
    for name, weight, own_bias in zip(_NAMES, weights, _thirds(bias), strict=True):
        linear = nn.Linear(weight.shape[1], len(weight), device="meta").train(attention.training)
        linear.weight, linear.bias = weight, own_bias  # type: ignore[assignment]
        attention.add_module(name, linear)
    attention.out_proj.__class__ = nn.Linear
    del attention._qkv_same_embed_dim
    attention.__class__ = SplitAttention


def _join(attention: Any) -> None:
    layers = [attention._modules.pop(name) for name in _NAMES]
    attention.__class__ = nn.MultiheadAttention
    packed = attention._qkv_same_embed_dim = attention.kdim == attention.vdim == attention.embed_dim
    joined = {"in_proj_weight": _stacked([it.weight for it in layers]) if packed else None}
    for name, layer in zip(_NAMES, layers, strict=True):
        joined[f"{name}_weight"] = None if packed else layer.weight
    joined["in_proj_bias"] = _stacked([it.bias for it in layers])
    attention._parameters = joined | attention._parameters
    attention.out_proj.__class__ = nn.modules.linear.NonDynamicallyQuantizableLinear


def _thirds(whole: nn.Parameter | None) -> list[nn.Parameter | None]:
    if whole is None:
        return [None] * 3
    return [nn.Parameter(part.clone(), whole.requires_grad) for part in whole.detach().chunk(3)]


def _stacked(parts: list[Any]) -> nn.Parameter | None:
    if parts[0] is None:
        return None
    return nn.Parameter(torch.cat(parts).detach(), parts[0].requires_grad)
