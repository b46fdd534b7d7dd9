"""A site: it answers the server's requests from its own data."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from itertools import compress
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from torch import nn

from fedcl.config.policy import Policy
from fedcl.config.privacy import DEFAULT_DELTA
from fedcl.config.site import SiteConfig
from fedcl.data.samples import Samples, pool_samples
from fedcl.data.splits import TRAIN, VALIDATION
from fedcl.errors import DataError, TooFewPatientsError
from fedcl.federation import protocol
from fedcl.federation.gate import Outgoing, RefusedError, check_size, through_gate
from fedcl.federation.holding import Holding
from fedcl.federation.permissions import (
    allowed_methods,
    check_privacy,
    check_request,
    without_rare_labels,
)
from fedcl.federation.scoring import score_model
from fedcl.federation.state import SiteState
from fedcl.hashing import derive_seed, digest
from fedcl.learning.device import find_device, reproducible
from fedcl.learning.head import backbone_digest
from fedcl.learning.private_head import CentredHead
from fedcl.learning.task import Task
from fedcl.learning.tasks import make_task
from fedcl.learning.trainer import train
from fedcl.learning.visit import Visit
from fedcl.learning.weights import load_weights
from fedcl.parcel import Arrays, Parcel, ParcelError
from fedcl.plugins import load_plugin_files
from fedcl.privacy.ledger import LEDGER_NAME, Ledger
from fedcl.privacy.mechanism import Mechanism


class Site:
    """It is given its own hospital's site files. Only a simulation's pool is given others'."""

    def __init__(
        self,
        name: str,
        data: Sequence[SiteConfig],
        folder: Path,
        policy: Policy | None = None,
        ledger: Path | None = None,
    ) -> None:
        """Without a `ledger`, here or in the policy, it is simulated: its noise is no secret."""
        self.name, self._policy = name, policy
        self._min_patients = policy.min_patients if policy else 0
        self._min_scored = policy.min_scored if policy else 0
        self.state = SiteState(folder)
        load_plugin_files(path for config in data for path in config.plugins)
        self._budget = (policy.epsilon, policy.delta) if policy and policy.epsilon else None
        ledger = (policy and policy.ledger) or ledger
        self._ledger = Ledger(ledger or folder / LEDGER_NAME, is_simulated=not ledger)
        self._data = {config.name: config for config in data}
        self._holdings: dict[tuple[str, str], Holding] = {}

    def handle(self, message: bytes) -> bytes:
        return through_gate(lambda: self._answer(message), self.state.record_error, self._policy)

    def _answer(self, message: bytes) -> Outgoing:
        self.state.begin()
        try:
            parcel = Parcel.from_bytes(check_size(message, self._policy))
            request = protocol.REQUEST.validate_python(parcel.meta)
        except (ParcelError, ValidationError) as error:
            raise RefusedError("bad-request", str(error)) from error
        if isinstance(request, protocol.Identify):
            return self._identify()

        task = make_task(request.architecture)
        if self._policy and isinstance(request, protocol.ModelRequest):
            check_request(self._policy, request, task)
        check_privacy(self.name, self._policy, request)
        with self.state.working_on(parcel.digest):
            if isinstance(request, protocol.Describe):
                return self._describe(task, request.is_private or bool(self._budget))
            with reproducible(request.seed):
                model = task.build_model(len(request.labels)).to(find_device())
                load_weights(model, parcel.arrays["weights"])
                if isinstance(request, protocol.Evaluate):
                    return self._evaluate(request, task, model)
                visit = self._visit(request, task, model, parcel)
                visit, whole = self._protect(request, visit, parcel.digest)
                if isinstance(request, protocol.Train):
                    reply, trained = self._train(request, visit, parcel.digest)
                    return Outgoing(reply, {"weights": whole(trained)}, _shapes(model))
                return self._pass_on(request, visit)

    def _identify(self) -> Outgoing:
        identity = protocol.Identity(
            name=self.name,
            hospital=self._data[self.name].hospital if self.name in self._data else None,
            version=version("fedcl"),
            kinds=self._policy.kinds if self._policy else (),
            methods=allowed_methods(self._policy) if self._policy else {},
        )
        return Outgoing(identity)

    def _describe(self, task: Task, is_private: bool) -> Outgoing:
        self._holdings.clear()  # Each study begins here, and sees the data as it is by now.
        holding = self._holding(self.name, task)
        if obstacle := holding.obstacle():
            raise DataError(obstacle)
        cohort = holding.cohort
        patients = cohort.rows["patient"][holding.reference_splits == TRAIN].nunique()
        if patients < self._min_patients:
            raise TooFewPatientsError(f"{patients} patients to train on; see [policy] min_patients")
        description = protocol.Description(
            fingerprint=holding.fingerprint,
            labels=tuple(cohort.targets.columns),
            samples=len(cohort.rows),
            patients=cohort.rows["patient"].nunique(),
            split_samples=holding.reference_splits.value_counts().to_dict(),
            dropped=dict(cohort.dropped),
            device=find_device().type,
            min_scored=self._min_scored,
            contract=task.contract(),
            variables=tuple(cohort.measured.index[cohort.measured["values"] > 0]),
            masked_values=int(cohort.measured["masked"].sum()),
            budget=self._budget,
            groups=holding.groups_digest,
        )
        if is_private:
            digests = description.model_dump(include={"fingerprint", "groups"}).items()
            withheld = {"dropped": {}, "masked_values": 0}
            withheld |= {name: self._disguise(value, task) for name, value in digests}
            description = description.model_copy(update=withheld)
        return Outgoing(description)

    def _protect(
        self, request: protocol.VisitRequest, visit: Visit, step: str
    ) -> tuple[Visit, Callable[[Arrays], Arrays]]:
        """The visit to run, once it is paid for, and the way from its weights to the model's."""
        if not (protection := request.protection):
            return visit, dict
        data = self._holding(request.sources[0].site, visit.task).fingerprint
        wanted = {}
        for purpose, release in protection.releases.items():
            # Noise that was used twice could be subtracted, so all that shapes a release names it.
            cause = backbone_digest(visit.task, visit.model) if purpose == "centre" else step
            facts = version("fedcl"), self._min_patients, data, request.seed, release.model_dump()
            wanted[digest(purpose, cause, *facts)] = purpose, release
        keys = self._ledger.charge(wanted, *self._budget or (None, DEFAULT_DELTA))
        visit.mechanism = Mechanism(protection, keys)
        if not protection.is_head_only:
            return visit, dict
        head = CentredHead(visit, visit.mechanism)
        return head.visit, head.whole

    def _train(
        self, request: protocol.Train, visit: Visit, step: str
    ) -> tuple[protocol.Trained, Arrays]:
        strategies = [recipe.build() for recipe in request.recipes]
        with self.state.checkpoint(step) as checkpoint:
            weights, history = train(visit, strategies, checkpoint)
        counted = without_rare_labels(visit.validation, self._min_scored).labelled
        if (counted != visit.validation.labelled).any():
            history = [epoch.model_copy(update={"validation_loss": None}) for epoch in history]
        taught = compress(request.labels, visit.train.labelled)
        return protocol.Trained(history=tuple(history), labels=tuple(taught)), weights

    def _pass_on(self, request: protocol.PassOn, visit: Visit) -> Outgoing:
        arrays: dict[str, Arrays] = {}
        for recipe in request.recipes:
            arrays |= recipe.build().pass_on(visit)
        return Outgoing(protocol.PassedOn(), arrays, _shapes(visit.model))

    def _evaluate(self, request: protocol.Evaluate, task: Task, model: nn.Module) -> Outgoing:
        samples_of = partial(self.samples, request, request.sources, task)
        holding = self._holding(request.sources[0].site, task)
        return Outgoing(
            score_model(request, task, model, holding, samples_of, self._policy, self.state.report)
        )

    def _visit(
        self, request: protocol.VisitRequest, task: Task, model: nn.Module, parcel: Parcel
    ) -> Visit:
        sources, mixed_in = request.sources, None
        if isinstance(request, protocol.Train) and request.mixed_in:
            coresets = [source for source in sources if source.coreset]
            sources = tuple(source for source in sources if not source.coreset)
            mixed_in = self.samples(request, coresets, task, TRAIN), request.mixed_in
        return Visit(
            task,
            model,
            train=self.samples(request, sources, task, TRAIN),
            validation=self.samples(request, sources, task, VALIDATION),
            mixed_in=mixed_in,
            settings=request.settings,
            # Not from the strategy, so that all strategies meet the same batches.
            seed=derive_seed(request.seed, "visit", request.sources[-1].site) + request.round,
            round=request.round,
            others=request.others,
            learned=np.isin(request.labels, request.learned),
            carried={kind: arrays for kind, arrays in parcel.arrays.items() if kind != "weights"},
            report=self.state.report,
            min_patients=self._min_patients,
        )

    def samples(
        self,
        request: protocol.ModelRequest,
        sources: Sequence[protocol.Source],
        task: Task,
        split: str,
    ) -> Samples:
        parts = []
        for source in sources:
            holding = self._holding(source.site, task)
            if not self.holds(source, task):
                raise RefusedError("data-changed", f"{holding.cohort.source} or its files changed")
            part = holding.samples(split, request.labels, request.seed, source.share)
            if source.coreset and split == TRAIN:
                part = source.coreset.draw(part, derive_seed(request.seed, "coreset", source.site))
            parts.append(without_rare_labels(part, self._min_patients if split == TRAIN else 0))
        return pool_samples(parts)

    def holds(self, source: protocol.Source, task: Task) -> bool:
        """Whether its data is still that which `source` names."""
        own = self._holding(source.site, task).fingerprint
        is_plain = source.fingerprint == own and not self._budget
        return is_plain or source.fingerprint == self._disguise(own, task)

    def _disguise(self, value: str, task: Task) -> str:
        """Equal digests under two ranges of a variable would show that no value lies between."""
        return self._ledger.disguise(digest(value, task.architecture.model_dump()))

    def _holding(self, name: str, task: Task) -> Holding:
        if name not in self._data:
            raise RefusedError("privileged", f"asked for the data of {name!r}")
        key = name, task.architecture.model_dump_json()
        if key not in self._holdings:
            self._holdings[key] = Holding(self._data[name], task, self.state.report)
        return self._holdings[key]


def _shapes(model: nn.Module) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
