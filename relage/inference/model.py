"""The complete model as one module: backbone, BAR, retrieval, DAR rounds and interval."""

from copy import deepcopy
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from relage.constants import MAX_AGE
from relage.inference.spec import Columns, ModelSpec, RefinementSpec
from relage.nets.backbone import Backbone
from relage.nets.conformal import ConformalInterval, compute_error_scale
from relage.nets.correction import PersonReferences, PopulationCorrection, compare_with_person
from relage.nets.embedder import make_embedder
from relage.nets.encoder import BackboneSplit, MultiViewPrefix, split_backbone
from relage.nets.encoder_head import EncoderWithHead
from relage.nets.heads.base import AgePrior
from relage.nets.novelty import NoveltyDetector
from relage.nets.pair import PairNetwork, build_pair_network
from relage.nets.quality import CropQuality, compute_quality_factor, measure_quality
from relage.nets.regressor import Regressor, decompose_variance
from relage.precision import disable_autocast
from relage.retrieval.bank import ExclusionGroups, ReferenceBank, compute_query_keys


class RefinementOutput(NamedTuple):
    """The result of one DAR round, with R references per query."""

    estimate: Tensor  # [batch], in years
    references: Tensor  # [batch, R], indices into the bank
    weights: Tensor  # [batch, R], each row summing to 1
    differences: Tensor  # [batch, R], the query's age minus the reference's, in years


class AgeModelOutput(NamedTuple):
    """Each tensor is [batch] unless stated. Ages are in years, and variances in years²."""

    estimate: Tensor
    bar_estimate: Tensor
    lower: Tensor  # NaN without an interval
    upper: Tensor
    aleatoric_var: Tensor
    epistemic_var: Tensor
    novelty: Tensor  # above 1 is out of distribution
    sharpness: Tensor  # see `CropQuality`; NaN without it
    mouth_contrast: Tensor
    quality_factor: Tensor  # at least 1; it multiplies the interval's scale
    unadapted: Tensor  # the estimate before any correction by references
    descriptors: Tensor  # [batch, feature_dim]: the standardized features, as unit vectors
    embedding: Tensor  # [batch, embedding_width]: the main network's output for the first view
    rounds: list[RefinementOutput]

    @classmethod
    def from_columns(cls, columns: Columns, device: torch.device | None = None) -> AgeModelOutput:
        """Wrap stored outputs for `apply_references`, which needs no embedding and no rounds."""
        columns = columns | {"embedding": columns["descriptors"][:, :0]}
        return cls._make(
            [*(torch.as_tensor(columns[n], device=device) for n in cls._fields[:-1]), []]
        )

    def select_rows(self, indices: Tensor | list[int]) -> AgeModelOutput:
        """Return the output for some of the batch, without the DAR rounds."""
        return AgeModelOutput._make([*(values[indices] for values in self[:-1]), []])


class RefinementRound(EncoderWithHead[PairNetwork]):
    """One DAR round. The buffer `codes` holds its embedding of every reference in the bank."""

    codes: Tensor

    def __init__(self, suffix: nn.Module, net: PairNetwork, reference_count: int) -> None:
        super().__init__(suffix, net)
        self.register_buffer("codes", torch.zeros(reference_count, net.embedding_dim))

    def forward(
        self, features: Tensor, initial_ages: Tensor, indices: Tensor, reference_ages: Tensor
    ) -> RefinementOutput:
        """Refine `initial_ages` against the references at `indices`.

        Args:
            features: The queries' features, [batch, feature_dim].
            initial_ages: The rounded estimates of the previous stage, [batch].
            indices: Into the bank, [batch, R].
            reference_ages: The labels at `indices`, [batch, R].
        """
        embeddings = self.net.embed_features(features)
        output = self.net(embeddings, self.codes[indices], initial_ages, reference_ages)
        return RefinementOutput(
            output.estimate.clamp(0, MAX_AGE), indices, output.weights, output.differences
        )


class Refiner(nn.Module):
    """Retrieval from the reference bank, and the DAR rounds."""

    def __init__(self, model_spec: ModelSpec, spec: RefinementSpec, suffix: nn.Module) -> None:
        super().__init__()
        self.spec, self.embedding_dim = spec, model_spec.embedding_width
        self.identity = None
        if spec.identity_width:
            embedder = make_embedder(model_spec.feature_width, spec.identity_width)
            self.identity = EncoderWithHead(deepcopy(suffix), embedder)
        key_dim = spec.identity_width or self.embedding_dim
        self.bank = ReferenceBank(spec.references, key_dim, spec.retrieval)
        self.rounds = nn.ModuleList(
            RefinementRound(
                deepcopy(suffix) if spec.tunes_encoder else nn.Identity(),
                build_pair_network(spec.pair, model_spec.feature_width),
                spec.references,
            )
            for _ in range(spec.rounds)
        )

    def forward(
        self,
        prefix_outputs: Tensor,
        features: Tensor,
        estimate: Tensor,
        groups: ExclusionGroups | None,
    ) -> list[RefinementOutput]:
        """Return the output of each round.

        Args:
            prefix_outputs: Of the first view, [batch, 1, ...].
            features: The BAR's, [batch, feature_dim], used where no other encoder was trained.
            estimate: The BAR's, [batch].
            groups: Excludes the references in each query's group.
        """
        if self.identity:
            features = self.identity.encode(prefix_outputs)[:, 0]
        with disable_autocast(prefix_outputs.device):
            embeddings = (
                self.identity.net(features) if self.identity else features[:, : self.embedding_dim]
            )
            keys = compute_query_keys(embeddings, self.spec.retrieval.method)
        outputs: list[RefinementOutput] = []
        for dar_round in self.rounds:
            assert isinstance(dar_round, RefinementRound)
            if self.spec.tunes_encoder:
                features = dar_round.encode(prefix_outputs)[:, 0]
            with disable_autocast(prefix_outputs.device):
                initial_ages = (outputs[-1].estimate if outputs else estimate).round()
                indices = self.bank(keys, initial_ages, groups)
                outputs.append(dar_round(features, initial_ages, indices, self.bank.ages[indices]))
        return outputs


class AgeModel(nn.Module):
    """The model that scoring, `Predictor` and the ONNX export share.

    Args:
        spec: The architecture.
        backbone: With None, a model with a frozen backbone still runs on cached features.
    """

    def __init__(self, spec: ModelSpec, backbone: Backbone | None) -> None:
        super().__init__()
        self.spec = spec
        identity_split = BackboneSplit(nn.Identity(), nn.Identity())
        self.prefix, suffix = split_backbone(backbone, spec.tune) if backbone else identity_split
        self.members = nn.ModuleList()
        for _ in range(spec.members):
            regressor = Regressor(spec.regressor, spec.feature_width, AgePrior())
            regressor.sample_noise()  # allocates the buffers for the saved noise
            self.members.append(EncoderWithHead(deepcopy(suffix), regressor))
        self.novelty = NoveltyDetector(spec.feature_width)
        self.refiner = Refiner(spec, spec.refinement, suffix) if spec.refinement else None
        self.correction = PopulationCorrection(spec.feature_width) if spec.is_adapted else None
        self.interval = ConformalInterval(spec.age_range) if spec.level else None

    def forward(self, crops: Tensor) -> AgeModelOutput:
        """Estimate ages from aligned crops, [batch, size, size, 3] uint8."""
        prefix_outputs = self.compute_prefix_outputs(crops)
        return self.forward_from_prefix(prefix_outputs, quality=measure_quality(crops))

    def compute_prefix_outputs(self, crops: Tensor) -> Tensor:
        """Run the frozen prefix on each view of `crops`, and return [batch, views, ...]."""
        return MultiViewPrefix(self.prefix, self.spec.views)(crops)

    def compute_columns(self, prefix_outputs: Tensor, crops: Tensor) -> dict[str, Tensor]:
        """Return the fields of `AgeModelOutput`, with the last round's references for `rounds`."""
        columns = self.forward_from_prefix(prefix_outputs, quality=measure_quality(crops))._asdict()
        rounds = columns.pop("rounds")
        if self.refiner:
            columns["reference_ages"] = self.refiner.bank.ages[rounds[-1].references]
            columns["reference_weights"] = rounds[-1].weights
        return columns

    def forward_from_prefix(
        self,
        prefix_outputs: Tensor,
        groups: ExclusionGroups | None = None,
        *,
        quality: CropQuality | None = None,
    ) -> AgeModelOutput:
        """Estimate ages from the frozen prefix's outputs.

        Args:
            prefix_outputs: [batch, views, ...].
            groups: Excludes the references in each query's group.
            quality: Of the crops. Without it, `quality_factor` is 1, so only the estimates and
                variances are final.
        """
        members = cast(list[EncoderWithHead[Regressor]], list(self.members))
        features = [member.encode(prefix_outputs) for member in members]
        first_features = features[0][:, 0]
        with disable_autocast(prefix_outputs.device):
            samples = [
                member.net.sample(member_features)
                for member, member_features in zip(members, features, strict=True)
            ]
            mean, aleatoric_var, epistemic_var = decompose_variance(samples)
            novelty = self.novelty(first_features)
            descriptors = F.normalize(members[0].net.standardise(first_features), dim=1)
            sharpness, mouth_contrast, quality_factor = self._unpack_quality(quality, mean)
        bar_estimate, rounds = mean.clamp(0, MAX_AGE), []
        if self.refiner:
            rounds = self.refiner(prefix_outputs[:, :1], first_features, bar_estimate, groups)
        estimate = unadapted = rounds[-1].estimate if rounds else bar_estimate
        if self.correction:
            with disable_autocast(prefix_outputs.device):
                estimate = self.correction(unadapted, descriptors)
        unknown = torch.full_like(estimate, torch.nan)
        output = AgeModelOutput(
            estimate=estimate,
            bar_estimate=bar_estimate,
            lower=unknown,
            upper=unknown,
            aleatoric_var=aleatoric_var,
            epistemic_var=epistemic_var,
            novelty=novelty,
            sharpness=sharpness,
            mouth_contrast=mouth_contrast,
            quality_factor=quality_factor,
            unadapted=unadapted,
            descriptors=descriptors,
            embedding=first_features[:, : self.spec.embedding_width],
            rounds=rounds,
        )
        return self._finish_output(output)

    def apply_references(
        self, output: AgeModelOutput, references: PersonReferences
    ) -> AgeModelOutput:
        """Correct `output` by images of the same person, and narrow its interval accordingly."""
        with disable_autocast(output.estimate.device):
            comparison = compare_with_person(output.estimate, output.descriptors, references)
        return self._finish_output(output, *comparison)

    def _finish_output(
        self,
        output: AgeModelOutput,
        shift: Tensor | float = 0.0,
        scale_factor: Tensor | float = 1.0,
    ) -> AgeModelOutput:
        """Shift the estimate by `shift` years, and add the interval."""
        estimate = (output.estimate + shift).clamp(0, MAX_AGE)
        if not self.interval:
            return output._replace(estimate=estimate)
        centers = (getattr(output, self.spec.interval_center) + shift).clamp(0, MAX_AGE)
        scales = compute_error_scale(output.aleatoric_var, centers, output.quality_factor)
        if not self.spec.scales_by_age:
            total_var = output.aleatoric_var + output.epistemic_var
            scales = compute_error_scale(total_var, 0 * centers, output.quality_factor)
        lower, upper = self.interval(estimate, scale_factor * scales, centers)
        return output._replace(estimate=estimate, lower=lower, upper=upper)

    def _unpack_quality(
        self, quality: CropQuality | None, like: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sharpness, the mouth contrast and the quality factor."""
        unknown, factor = torch.full_like(like, torch.nan), torch.ones_like(like)
        if quality is None:
            return unknown, unknown, factor
        if self.spec.scales_by_quality:
            factor = compute_quality_factor(quality)
        return quality.sharpness, quality.mouth_contrast, factor
