"""The state at each visit given all of a child's visits, by Durbin and Koopman's recursion."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxgrowth.engine.state_space.filter import Visit
from jaxgrowth.engine.state_space.matrices import apply, dot, sandwich, symmetric
from jaxgrowth.engine.state_space.transition import State


def smooth(visits: Visit) -> State:
    """From `filter_visits`, and along the same leading axis.

    Going backward, `later` holds the gradient (as its mean) and the curvature of the later visits'
    log density in the state. No matrix is inverted, so a state may have no noise of its own.
    """

    def back(later: State, visit: Visit) -> tuple[State, State]:
        loading, precision, prior = visit.measurement.loading, visit.precision, visit.state
        size, shared = range(len(loading)), visit.prediction.covariance
        surprise = precision * (visit.innovation - dot(shared, later.mean))
        gradient = [entry + h * surprise for entry, h in zip(later.mean, loading)]
        kept = [[(i == j) - loading[i] * shared[j] * precision for j in size] for i in size]
        rest, own = sandwich(kept, later.covariance), [h * precision for h in loading]
        curvature = symmetric(len(size), lambda i, j: rest[i][j] + own[i] * loading[j])

        learnt = sandwich(prior.covariance, curvature)
        smoothed = State(
            [a + b for a, b in zip(prior.mean, apply(prior.covariance, gradient))],
            symmetric(len(size), lambda i, j: prior.covariance[i][j] - learnt[i][j]),
        )
        reverse = list(zip(*visit.step.decay))
        earlier = State(apply(reverse, gradient), sandwich(reverse, curvature))
        # Padding may hold values at which a process is not defined.
        return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), earlier), smoothed

    size, zero = len(visits.state.mean), jnp.zeros_like(visits.precision[0])
    nothing = State(
        [jnp.zeros_like(visits.innovation[0])] * size, [[zero] * size for _ in range(size)]
    )
    return lax.scan(back, nothing, visits, reverse=True)[1]
