"""A site's coreset. It is drawn from the seed whenever it is needed, and never stored or sent."""

import numpy as np
from pydantic import Field

from fedcl.config.base import Settings
from fedcl.data.samples import Samples

FEWEST_OF_A_CLASS = 10


class Coreset(Settings):
    size: int = Field(ge=2)
    balanced: bool

    def draw(self, train: Samples, seed: int) -> Samples:
        """Balanced, it has as many deaths as survivals, and so is smaller at a site with few.

        With very few, it is a random one: an update from a handful of patients would expose them.
        """
        order = np.random.default_rng(seed).permutation(len(train))
        is_positive = (train.targets[order] == 1).any(axis=1)
        classes = [order[is_positive], order[~is_positive]]
        each = min(self.size // 2, *map(len, classes))
        if not self.balanced or each < min(FEWEST_OF_A_CLASS, self.size // 2):
            return train.subset(order[: self.size])
        return train.subset(np.concatenate([members[:each] for members in classes]))
