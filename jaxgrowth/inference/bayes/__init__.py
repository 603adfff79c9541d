"""Bayesian inference on the population's parameters, with the random effects integrated out."""

from jaxgrowth.inference.bayes.likelihood import MarginalLikelihood, marginal_likelihood
from jaxgrowth.inference.bayes.posterior import Posterior, SamplingWarning
from jaxgrowth.inference.bayes.priors.predictive import Prior, prior
from jaxgrowth.inference.bayes.sampling import sample

__all__ = [
    "MarginalLikelihood",
    "Posterior",
    "Prior",
    "SamplingWarning",
    "marginal_likelihood",
    "prior",
    "sample",
]
