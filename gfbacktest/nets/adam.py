"""Adam on a flat weight vector. Unlike torch's, it has a learning rate per weight."""

from dataclasses import dataclass

from torch import Tensor

BETAS, EPSILON = (0.9, 0.999), 1e-8


@dataclass
class Adam:
    learning_rates: Tensor
    weight_decays: Tensor | None  # decoupled, as in AdamW
    momentum: Tensor
    velocity: Tensor
    step_count: int
    learning_rate_scale: float = 1.0

    def __post_init__(self) -> None:
        self.epsilon = self.learning_rates.new_full((), EPSILON)

    def step(self, weights: Tensor, gradient: Tensor) -> None:
        self.step_count += 1
        momentum_correction = 1 - BETAS[0] ** self.step_count
        std_correction = (1 - BETAS[1] ** self.step_count) ** 0.5
        rates, scale = self.learning_rates, self.learning_rate_scale
        self.momentum.lerp_(gradient, 1 - BETAS[0])
        self.velocity.lerp_(gradient * gradient, 1 - BETAS[1])
        if self.weight_decays is not None:
            weights.addcmul_(weights, rates * self.weight_decays, value=-scale)
        denominator = self.velocity.sqrt().add_(self.epsilon, alpha=std_correction)
        step_size = scale * std_correction / momentum_correction
        weights.addcdiv_(self.momentum * rates, denominator, value=-step_size)
