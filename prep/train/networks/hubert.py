"""HuBERT's masked prediction, on Transformers' `HubertModel`."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers import HubertModel, HubertPreTrainedModel

from prep.models.group_norm import note_lengths
from prep.train.data.padding import IGNORED


class UnitHead(nn.Module):
    """Cosines between a projection of each frame and an embedding of each unit."""

    def __init__(self, hidden_size: int, final_dim: int, clusters: int) -> None:
        super().__init__()
        self.projection = nn.Linear(hidden_size, final_dim)
        self.units = nn.Embedding(clusters, final_dim)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        projected = self.projection(frames).float()
        with torch.autocast(frames.device.type, enabled=False):
            return functional.normalize(projected, dim=-1) @ functional.normalize(self.units.weight, dim=-1).T


class HubertForMaskedPrediction(HubertPreTrainedModel):
    """Its folder loads as `HubertModel` or `HubertForCTC`. `config.masked_prediction` holds the objective's options."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        options = config.masked_prediction
        self.hubert = HubertModel(config)
        self.unit_heads = nn.ModuleList(
            UnitHead(config.hidden_size, options["final_dim"], labels["clusters"]) for labels in options["labels"]
        )
        self.post_init()

    def freeze_feature_encoder(self) -> None:
        self.hubert.feature_extractor._freeze_parameters()

    def forward(
        self,
        input_values: torch.Tensor,
        attention_mask: torch.Tensor,
        mask_time_indices: torch.Tensor,
        labels: torch.Tensor,
    ) -> dict[str, torch.Tensor]:
        """The `loss`, and for each label set the masked frames that were `correct` out of those `counted`."""
        options, hubert = self.config.masked_prediction, self.hubert
        # HubertModel.forward does not return the convolutions' output, which the penalty needs.
        note_lengths(hubert, attention_mask)
        features = hubert.feature_extractor(input_values).transpose(1, 2)
        if features.requires_grad:
            features.register_hook(lambda gradient: gradient * options["feature_grad_scale"])
        lengths = self._get_feat_extract_output_lengths(attention_mask.sum(-1))
        is_real = torch.arange(features.shape[1], device=features.device) < lengths[:, None]
        penalty = (features.float().square().mean(-1) * is_real).sum() / is_real.sum()

        hidden = hubert.feature_projection(features)
        hidden = torch.where(mask_time_indices[..., None], hubert.masked_spec_embed.to(hidden.dtype), hidden)
        hidden = hubert.encoder(hidden, attention_mask=is_real).last_hidden_state

        scored = is_real if options["unmasked_weight"] else mask_time_indices
        hidden, is_masked = hidden[scored], mask_time_indices[scored]
        weights = torch.where(is_masked, 1.0, options["unmasked_weight"])
        loss, correct, counted = options["feature_penalty"] * penalty, [], []
        for head, targets in zip(self.unit_heads, labels[scored].unbind(-1), strict=True):
            logits, is_labelled = head(hidden) / options["temperature"], targets != IGNORED
            losses = functional.cross_entropy(logits, targets, reduction="none", ignore_index=IGNORED)
            loss = loss + (losses * weights).sum() / is_labelled.sum().clamp(min=1)
            correct.append(((logits.argmax(-1) == targets) & is_masked).sum())
            counted.append((is_labelled & is_masked).sum())
        return {"loss": loss, "correct": torch.stack(correct), "counted": torch.stack(counted)}
