"""A site's answer when it is asked to score a model."""

from collections.abc import Callable
from itertools import compress

import numpy as np
from torch import nn

from fedcl.config.policy import Policy
from fedcl.data.samples import Samples
from fedcl.data.splits import VALIDATION
from fedcl.errors import DivergedError
from fedcl.federation import protocol
from fedcl.federation.holding import Holding
from fedcl.hashing import derive_seed
from fedcl.learning.details import (
    Details,
    bin_predictions,
    choose_thresholds,
    score_groups,
)
from fedcl.learning.inference import predict_logits
from fedcl.learning.metrics import Predictions, macro_draws, score_labels
from fedcl.learning.task import Task
from fedcl.progress import Report


def score_model(
    request: protocol.Evaluate,
    task: Task,
    model: nn.Module,
    holding: Holding,
    samples_of: Callable[[str], Samples],
    policy: Policy | None,
    report: Report,
) -> protocol.Evaluated:
    min_patients, min_scored = (policy.min_patients, policy.min_scored) if policy else (0, 0)
    own = holding.has_labels(request.labels)
    labels, settings = list(compress(request.labels, own)), request.settings

    def predictions_for(samples: Samples) -> Predictions:
        predictor = task.predictor(model)
        logits = predict_logits(task, predictor, samples, request.batch_size, report=report)
        if not logits.isfinite().all():
            raise DivergedError("the model's outputs are not finite")
        # An output that was never trained predicts nothing, so it gets no score.
        targets = np.where(np.isin(request.labels, request.learned), samples.targets, np.nan)
        everything = Predictions(labels, targets[:, own], logits.numpy()[:, own], samples.patients)
        return everything.scorable(min_scored)

    samples = samples_of(settings.split)
    scored = predictions_for(samples)
    seed = derive_seed(request.seed, "bootstrap")
    scores = tuple(score_labels(scored, settings.resamples, seed, task.metrics))
    if not request.details:
        return protocol.Evaluated(scores=scores)

    groups = {name: members.to_numpy()[samples.rows] for name, members in holding.groups.items()}
    # Whoever knew the resamples could solve the draws for each patient's part in them.
    ids = holding.cohort.rows["patient"].iloc[samples.rows].tolist()
    secret = derive_seed("draws", ids, samples.targets.tobytes().hex())
    may_choose = request.details.thresholds and not (policy and policy.epsilon)
    details = Details(
        bins=tuple(bin_predictions(scored, min_scored)),
        groups=tuple(score_groups(scored, groups, min_patients, min_scored, settings.resamples)),
        draws=macro_draws(scored, min(settings.resamples, protocol.MAX_DRAWS), secret),
        thresholds=choose_thresholds(predictions_for(samples_of(VALIDATION))) if may_choose else {},
    )
    return protocol.Evaluated(scores=scores, details=details)
