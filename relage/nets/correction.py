"""Correcting estimates by the model's errors on references of known age, with Gaussian processes.

An error is measured in units of `warp_ages`. The errors of two faces correlate to the extent that
their estimates are close and their descriptors, which are unit vectors, point the same way.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from relage.constants import MAX_AGE
from relage.nets.conformal import warp_ages

AGE_BASIS_COUNT, AGE_LENGTH_SCALE = 13, 1.25  # one basis function per unit of `warp_ages`
# Prior variances, relative to the error that no reference explains.
POPULATION_OFFSET_VARIANCE, POPULATION_DESCRIPTOR_VARIANCE = 0.25, 0.9
PERSON_OFFSET_VARIANCES = 0.2, 0.15  # at all ages, and at similar ages
PERSON_DESCRIPTOR_VARIANCES = 0.8, 1.7
SUBJECT_CORRELATION = 0.25  # of the unexplained errors of one subject's references
REWEIGHTING_COUNT = 3
MAX_PERSON_ERROR = 4.0  # bounds the influence of a mistyped age


def embed_ages(ages: Tensor) -> Tensor:
    """Return unit vectors, `[..., AGE_BASIS_COUNT]`, whose products are a Gaussian kernel."""
    distances = warp_ages(ages)[..., None] - torch.arange(AGE_BASIS_COUNT, device=ages.device)
    return F.normalize((-(distances / AGE_LENGTH_SCALE).square()).clamp(min=-20).exp(), dim=-1)


class PopulationCorrection(nn.Module):
    """A process's posterior mean, as linear weights that don't grow with the references."""

    offsets: Tensor
    weights: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.zeros(AGE_BASIS_COUNT))
        self.register_buffer("weights", torch.zeros(feature_dim, AGE_BASIS_COUNT))

    def forward(self, estimates: Tensor, descriptors: Tensor) -> Tensor:
        """Return the corrected `estimates`, `[batch]`, given `[batch, feature_dim]`."""
        errors = (embed_ages(estimates) * (self.offsets + descriptors @ self.weights)).sum(1)
        return (estimates + warp_ages(estimates) * errors).clamp(0, MAX_AGE)


class PopulationFit(NamedTuple):
    correction: PopulationCorrection
    held_out_estimates: Tensor  # [references], each corrected without its cluster


def fit_population(
    estimates: Tensor,
    descriptors: Tensor,
    bounds: Tensor,
    cluster_ids: Tensor,
    previous: PopulationCorrection | None = None,
) -> PopulationFit:
    """Fit a correction to labeled references. Reweighting approximates the absolute error.

    Args:
        estimates: The uncorrected estimates, `[references]`.
        descriptors: `[references, feature_dim]`.
        bounds: The labels' inclusive bounds, `[references, 2]`.
        cluster_ids: `[references]`, equal for duplicates and for the images of one subject.
        previous: An earlier correction of the model, which the result includes.
    """
    previous = previous or PopulationCorrection(descriptors.shape[1])
    basis, units, start = (
        embed_ages(estimates),
        warp_ages(estimates),
        previous(estimates, descriptors),
    )
    kernel = (descriptors @ descriptors.T).mul_(POPULATION_DESCRIPTOR_VARIANCE)
    kernel.add_(POPULATION_OFFSET_VARIANCE).mul_(basis @ basis.T)
    fitted, precisions = start, torch.ones_like(start)
    for _ in range(REWEIGHTING_COUNT):
        errors = (fitted.clamp(*bounds.T) - start) / units
        covariance = kernel + SUBJECT_CORRELATION * (cluster_ids[:, None] == cluster_ids)
        covariance.diagonal().add_((1 - SUBJECT_CORRELATION) / precisions)
        factor = torch.linalg.cholesky(covariance)
        coefficients = torch.cholesky_solve(errors[:, None], factor)[:, 0]
        fitted = start + units * (kernel @ coefficients)
        distances = ((fitted - start) / units - errors).abs().clamp(min=1e-3)
        precisions = 1 / distances.clamp(min=distances.median())
        precisions /= precisions.mean()

    correction, loadings = PopulationCorrection(descriptors.shape[1]), coefficients[:, None] * basis
    correction.offsets = previous.offsets + POPULATION_OFFSET_VARIANCE * loadings.sum(0)
    correction.weights = (
        previous.weights + POPULATION_DESCRIPTOR_VARIANCE * descriptors.T @ loadings
    )
    residuals = _compute_held_out_residuals(factor, coefficients, cluster_ids)
    return PopulationFit(correction, (start + units * (errors - residuals)).clamp(0, MAX_AGE))


def _compute_held_out_residuals(
    factor: Tensor, coefficients: Tensor, cluster_ids: Tensor
) -> Tensor:
    """Leave each cluster out in closed form, from blocks of the inverse covariance."""
    inverse = torch.cholesky_inverse(factor)
    residuals = coefficients / inverse.diagonal()
    distinct, sizes = cluster_ids.unique(return_counts=True)
    for cluster_id in distinct[sizes > 1]:
        indices = (cluster_ids == cluster_id).nonzero()[:, 0]
        residuals[indices] = torch.linalg.solve(
            inverse[indices[:, None], indices], coefficients[indices]
        )
    return residuals


class PersonReferences(NamedTuple):
    """R images of the person in each query. A batch axis of 1 applies to all queries."""

    ages: Tensor  # [batch, R], the known ages
    estimates: Tensor  # [batch, R], the model's
    descriptors: Tensor  # [batch, R, feature_dim]


def compare_with_person(
    estimates: Tensor, descriptors: Tensor, references: PersonReferences
) -> tuple[Tensor, Tensor]:
    """Return the years to add to `estimates`, and the fraction of their error that remains."""
    query, known = (estimates[:, None], descriptors[:, None]), references[1:]
    noise = torch.eye(references.ages.shape[1], device=estimates.device)
    covariances = _compute_person_kernel(*known, *query)
    weights = torch.linalg.solve(_compute_person_kernel(*known, *known) + noise, covariances)
    errors = (references.ages - references.estimates) / warp_ages(references.estimates)
    shifts = (weights[..., 0] * errors.clamp(-MAX_PERSON_ERROR, MAX_PERSON_ERROR)).sum(1)
    prior_variance = 1 + sum(PERSON_OFFSET_VARIANCES) + sum(PERSON_DESCRIPTOR_VARIANCES)
    explained = (weights * covariances).sum((1, 2)) / prior_variance
    return warp_ages(estimates) * shifts, (1 - explained).sqrt()


def _compute_person_kernel(
    left_ages: Tensor, left_descriptors: Tensor, right_ages: Tensor, right_descriptors: Tensor
) -> Tensor:
    similarities = left_descriptors @ right_descriptors.mT
    at_all_ages, at_similar_ages = (
        offset + slope * similarities
        for offset, slope in zip(PERSON_OFFSET_VARIANCES, PERSON_DESCRIPTOR_VARIANCES, strict=True)
    )
    return at_all_ages + at_similar_ages * (embed_ages(left_ages) @ embed_ages(right_ages).mT)
