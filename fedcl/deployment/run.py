"""Running a study at deployed sites."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from rich.console import Console

from fedcl.config.site import SiteEntry
from fedcl.config.study import NamedStudy
from fedcl.deployment import agreement
from fedcl.deployment.coordinator import Coordinator
from fedcl.deployment.history import Finished, History
from fedcl.deployment.link import AbsentError, MailboxLink
from fedcl.deployment.loop import DeployedLoop
from fedcl.errors import ConfigError, FedclError
from fedcl.federation import protocol
from fedcl.federation.loop import describe, identify
from fedcl.federation.plan import Plan, plan_study
from fedcl.federation.start import check_model
from fedcl.learning.tasks import make_task
from fedcl.report.conclusion import RESUME_NOTE, conclude
from fedcl.results.display import Display
from fedcl.results.folder import RunFolder
from fedcl.results.tables import Results
from fedcl.storage import alone

Answer = TypeVar("Answer")


def run_deployed(
    coordinator: Coordinator,
    study_file: Path,
    out: Path,
    skip_privileged: bool = False,
    console: Console | None = None,
) -> Results:
    """Start a study, resume it, or extend a finished one by the sites added to its list."""
    console = console or Console()
    study = NamedStudy.load(study_file)
    try:
        check_model(study)
        # Whether coresets would be pooled is known only once the sites name their hospitals.
        one_hospital = [SiteEntry(name=name, hospital="all") for name in study.site_names]
        _plans(study.model_copy(update={"sites": one_hospital}), skip_privileged)
    except ConfigError as error:
        raise ConfigError(f"{study_file}: {error}") from None
    for name in study.site_names:
        coordinator.require_site(name)

    folder = RunFolder(out)
    folder.refuse_own_model(study)
    with alone(coordinator.study_lock, "another study runs here"), folder.claimed():
        for name in coordinator.sites():
            coordinator.mailbox(name).clear()
        try:
            return _conduct(coordinator, study, folder, skip_privileged, console)
        except (protocol.SiteFailedError, OSError) as error:
            error.add_note(RESUME_NOTE)
            raise


def _conduct(
    coordinator: Coordinator,
    wanted: NamedStudy,
    folder: RunFolder,
    skip_privileged: bool,
    console: Console,
) -> Results:
    def from_each(
        names: Iterable[str], question: Callable[[str], Answer], remembered: dict[str, Answer]
    ) -> dict[str, Answer]:
        """An absent site that may be skipped gives its last answer, or else is left out."""
        for name in (names := list(names)):
            try:
                remembered[name] = question(name)
            except (protocol.SiteFailedError, ConfigError) as error:
                # The study that this one extends no longer depends on its sites.
                may_skip = isinstance(error, AbsentError) or name in settled
                if not may_skip or wanted.deployment.absent == "fail":
                    if may_skip:
                        error.add_note('absent = "skip" under [deployment] goes on without it.')
                    raise
                link.absent.setdefault(name, f"it could not take part ({error})")
        if not remembered.keys() & names:
            raise FedclError("none of the study's sites is there")
        return {name: remembered[name] for name in names if name in remembered}

    def checked_identity(name: str) -> protocol.Identity:
        identity = identify(link, name)
        agreement.check_identity(name, identity)
        return identity

    history = History.load(history_file := folder.path / "deployment.json")
    display = Display(wanted, console)
    link = MailboxLink(coordinator, wanted.deployment.wait_hours, display.say)
    earlier = history.extended_by(wanted.site_names)
    settled = earlier[0].descriptions if earlier else {}
    with display.shown():
        identities = from_each(wanted.site_names, checked_identity, history.identities)
        sites = from_each(
            identities, lambda name: describe(wanted, link, display, name), history.descriptions
        )
        entries = tuple(SiteEntry(name=name, hospital=identities[name].hospital) for name in sites)
        study = wanted.model_copy(update={"sites": entries})
        plans = _plans(study, skip_privileged)
        newcomers = {name: each for name, each in identities.items() if name not in settled}
        agreement.check_permissions(plans, newcomers, make_task(study.model.architecture))
        agreement.check_descriptions(
            study, {n: s for n, s in sites.items() if n not in link.absent}
        )
        history.save(history_file)
        for name in (
            name for name in settled if settled[name].fingerprint != sites[name].fingerprint
        ):
            display.say(
                f"{name} has other data now, and scores on that. Its finished visits stand; "
                "to train on the new data, run the study into another folder."
            )
        loop = DeployedLoop(study, link, folder.steps, display, sites, earlier)
        visits = loop.run(plans)

    unknown = [name for name in wanted.site_names if name not in sites]
    finished = Finished(
        sites=wanted.site_names,
        unvisited=tuple(sorted({*unknown, *loop.unvisited})),
        descriptions=sites,
        labels=loop.labels,
    )
    history.finished = [*(each for each in history.finished if each != finished), finished]
    history.save(history_file)
    skipped = {name: ["visit", "scores"] for name in unknown} | loop.skipped()
    facts = {"skipped": skipped, "extends": [each.model_dump() for each in earlier]}
    results = conclude(folder, study, plans, sites, visits, display, facts)
    for name, lacks in skipped.items():
        reason = link.absent.get(name, "it was skipped in the study that this one extends")
        display.say(f"All results lack the {' and '.join(lacks)} of {name}, as {reason}.")
    return results


def _plans(study: NamedStudy, skip_privileged: bool) -> list[Plan]:
    plans = plan_study(study, may_grow=True)
    allowed = [plan for plan in plans if not plan.privileged]
    if len(allowed) < len(plans) and not (skip_privileged and allowed):
        names = ", ".join(repr(plan.strategy) for plan in plans if plan.privileged)
        raise ConfigError(
            f"{names} would pool patients' data from several sites, which only a simulation can "
            "do" + ("; --skip-privileged runs the other strategies" if allowed else "")
        )
    return allowed
