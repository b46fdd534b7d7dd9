"""The end of a study, simulated or deployed."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedcl.config.study import NamedStudy
from fedcl.federation.loop import VisitResult
from fedcl.federation.plan import Plan
from fedcl.federation.protocol import Description
from fedcl.report.page import write_report
from fedcl.results.display import Display
from fedcl.results.folder import RunFolder
from fedcl.results.tables import Results, tabulate
from fedcl.results.terminal import print_comparison

RESUME_NOTE = "Finished steps are kept; the same command resumes the study."


def conclude(
    folder: RunFolder,
    study: NamedStudy,
    plans: Sequence[Plan],
    sites: Mapping[str, Description],
    visits: Sequence[VisitResult],
    display: Display,
    facts: Mapping[str, Any] | None = None,
) -> Results:
    """`facts` are added to run.json."""
    results = tabulate(study, visits)
    earlier = folder.publish(study, plans, sites, visits, results, facts or {})
    report = write_report(folder)
    if display.reused:
        display.say(f"{display.reused} steps were reused from earlier runs in this folder.")
    print_comparison(results, study, display.console)
    if earlier:
        display.say(f"The folder's earlier results moved to {earlier}")
    display.say(f"Results are in {folder.path}; open {report.name} there")
    return results
