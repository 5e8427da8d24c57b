import math
from functools import partial

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from pyg_hep import diffusion

WEIGHTS, MEANS, STDS = torch.tensor([[0.3, 0.7], [-2.0, 1.0], [0.3, 0.5]], dtype=torch.float64)


def mixture_score(x_t, t):
    """The exact score of the noisy mixture, by differentiating its log density."""
    alpha, sigma = math.cos(math.pi * t / 2), math.sin(math.pi * t / 2)
    x_t = x_t.clone().requires_grad_()
    noisy = torch.distributions.Normal(alpha * MEANS, (alpha**2 * STDS**2 + sigma**2).sqrt())
    density = (noisy.log_prob(x_t) + WEIGHTS.log()).logsumexp(dim=1)
    return torch.autograd.grad(density.sum(), x_t)[0]


def mixture_velocity(x_t, t):
    """Equation 2, solved for the velocity. At t = 1 it is minus the mean."""
    if t == 1:
        return -(WEIGHTS @ MEANS).expand_as(x_t)
    return -(mixture_score(x_t, t) + x_t) * math.tan(math.pi * t / 2)


def mixture_cdf(x):
    return stats.norm.cdf(x[:, None], MEANS.numpy(), STDS.numpy()) @ WEIGHTS.numpy()


def test_equations_1_and_2_by_hand():
    """At t = 1/3, alpha is sqrt(3) / 2 and sigma 1 / 2."""
    x, noise, root = torch.tensor([[2.0]]), torch.tensor([[4.0]]), math.sqrt(3)
    x_t, velocity = diffusion.perturb(x, 1 / 3, noise)
    assert (x_t.item(), velocity.item()) == pytest.approx((root + 2, 2 * root - 1))
    assert diffusion.velocity_loss(velocity + 3, velocity).item() == pytest.approx(9)
    assert diffusion.score(x_t, 1 / 3, velocity).item() == pytest.approx(-4 / 0.5)
    assert_close(diffusion.velocity_towards(x, x_t, 1 / 3), velocity)


def test_equation_3_by_hand():
    x_t, root = torch.tensor([[2.0]]), math.sqrt(3)
    data = 0.5 * 2 - root / 2 * 1  # at t = 2/3, with a velocity of 1
    expected = root / 2 * data + 0.5 * (2 - 0.5 * data) / (root / 2)
    stepped = diffusion.ddim(lambda x, t: torch.ones_like(x), x_t, [2 / 3, 1 / 3])
    assert stepped.item() == pytest.approx(expected)


def test_data_and_noise_are_recovered_at_both_ends():
    x, noise, t = torch.randn(3, 2), torch.randn(3, 2), torch.tensor([0, 0.4, 1])
    x_t, velocity = diffusion.perturb(x, t, noise)
    assert_close(diffusion.denoised(x_t, t, velocity), (x, noise))


@pytest.mark.parametrize(
    ("sampler", "steps"),
    [
        (diffusion.ddim, 512),
        (diffusion.second_order, 48),
        (partial(diffusion.second_order, churn=1, fresh_noise=lambda: torch.randn(20_000, 1)), 48),
    ],
)
def test_a_gaussian_mixture_is_recovered_from_its_exact_score(sampler, steps):
    noise = torch.randn(20_000, 1, dtype=torch.float64)
    samples = sampler(mixture_velocity, noise, diffusion.uniform_times(steps))
    assert stats.kstest(samples[:, 0].numpy(), mixture_cdf).statistic < 0.012


@pytest.mark.parametrize(("sampler", "order"), [(diffusion.ddim, 1), (diffusion.second_order, 2)])
def test_the_order_of_convergence(sampler, order):
    """The exact flow keeps each point's quantile."""
    noise = torch.linspace(-2, 2, 21, dtype=torch.float64).unsqueeze(1)
    errors = []
    for steps in 8, 512:
        samples = sampler(mixture_velocity, noise, diffusion.uniform_times(steps))[:, 0].numpy()
        errors.append(abs(mixture_cdf(samples) - stats.norm.cdf(noise[:, 0])).mean())
    assert math.log(errors[0] / errors[1], 512 / 8) == pytest.approx(order, abs=0.3)
