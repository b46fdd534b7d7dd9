"""Running a study at deployed sites."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console

from fedcl.config.site import SiteEntry
from fedcl.config.study import NamedStudy
from fedcl.deployment import agreement
from fedcl.deployment.coordinator import Coordinator
from fedcl.deployment.folders import alone
from fedcl.deployment.history import Finished, History
from fedcl.deployment.link import AbsentError, MailboxLink
from fedcl.deployment.loop import DeployedLoop
from fedcl.errors import ConfigError, FedclError
from fedcl.federation import protocol
from fedcl.federation.loop import ask, describe
from fedcl.federation.plan import Plan, plan_study
from fedcl.federation.start import check_model
from fedcl.parcel import Parcel
from fedcl.results.conclusion import RESUME_NOTE, conclude
from fedcl.results.display import Display
from fedcl.results.folder import RunFolder
from fedcl.results.tables import Results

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
            except AbsentError:
                if wanted.deployment.absent == "fail":
                    raise
        if not remembered.keys() & names:
            raise FedclError("none of the study's sites is there")
        return {name: remembered[name] for name in names if name in remembered}

    def identify(name: str) -> protocol.Identity:
        question = Parcel(meta=protocol.Identify().model_dump())
        identity = protocol.Identity.model_validate(ask(link, name, question).meta)
        agreement.check_identity(name, identity)
        return identity

    history = History.load(history_file := folder.path / "deployment.json")
    display = Display(wanted, lambda _: 0.0, console)
    link = MailboxLink(coordinator, wanted.deployment.wait_hours, display.say)
    with display.shown():
        identities = from_each(wanted.site_names, identify, history.identities)
        sites = from_each(
            identities, lambda name: describe(wanted, link, display, name), history.descriptions
        )
        entries = tuple(SiteEntry(name=name, hospital=identities[name].hospital) for name in sites)
        study = wanted.model_copy(update={"sites": entries})
        plans = _plans(study, skip_privileged)
        present = {name: site for name, site in sites.items() if name not in link.absent}
        agreement.check_permissions(plans, identities)
        agreement.check_descriptions(study, present)
        history.save(history_file)
        earlier = history.extended_by(study.site_names)
        for name, fingerprint in earlier[0].fingerprints.items() if earlier else ():
            if fingerprint != sites[name].fingerprint:
                display.say(
                    f"{name} has other data now. Its visits stand, and its scores use the new."
                )
        loop = DeployedLoop(study, link, folder.steps, display, sites, earlier)
        visits = list(loop.run(plans))

    fingerprints = {name: site.fingerprint for name, site in sites.items()}
    finished = Finished(fingerprints=fingerprints, labels=loop.labels)
    history.finished = [*(each for each in history.finished if each != finished), finished]
    history.save(history_file)
    skipped: list[dict[str, Any]] = [
        *({"site": name, "step": "all"} for name in wanted.site_names if name not in sites),
        *loop.skipped,
    ]
    results = conclude(folder, study, plans, sites, visits, display, skipped)
    for name in dict.fromkeys(skip["site"] for skip in skipped):
        display.say(f"Steps at {name} were skipped, as {link.absent[name]}; run.json lists them.")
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
