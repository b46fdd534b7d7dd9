"""The contract for readers: a function from a site file to a cohort."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from fedcl.config.site import SiteConfig
from fedcl.data.cohort import Cohort
from fedcl.errors import ConfigError
from fedcl.plugins import load_plugin, load_plugin_files

Read = Callable[[SiteConfig], Cohort]

_IMAGE_SETTINGS = ("labels", "select.labels", "select.view", "select.one_view_per_patient")
_ICU_SETTINGS = (
    *("test_sets", "events", "stays", "variables"),
    *("select.icu_type", "select.episode", "select.sets"),
)


@dataclass(frozen=True)
class Reader:
    """A plain function is taken as a reader of chest X-rays."""

    read: Read
    task: str = "cxr"
    takes: tuple[str, ...] = _IMAGE_SETTINGS
    """Those of the settings that only some readers have which this one obeys."""
    unlabelled: Callable[[Path], Cohort] | None = None
    """Reads files of its format that lie outside a data set, for predictions."""

    def __call__(self, site: SiteConfig) -> Cohort:
        return self.read(site)


def icu_reader(
    *takes: str, unlabelled: Callable[[Path], Cohort] | None = None
) -> Callable[[Read], Reader]:
    return lambda read: Reader(read, "icu", takes, unlabelled)


def find_reader(site: SiteConfig, task: str | None = None) -> Reader:
    """The site's reader, unless it is for another task or would ignore one of the settings."""
    load_plugin_files(site.plugins)
    found = load_plugin("reader", site.reader)
    reader = found if isinstance(found, Reader) else Reader(found)
    if task and reader.task != task:
        raise ConfigError(
            f'site {site.name!r}: the reader {site.reader} is for task = "{reader.task}", '
            f'not "{task}"'
        )
    plain = SiteConfig(name=site.name, reader=site.reader, path=site.path)
    for setting in (*_IMAGE_SETTINGS, *_ICU_SETTINGS):
        if setting not in reader.takes and attrgetter(setting)(site) != attrgetter(setting)(plain):
            raise ConfigError(f"site {site.name!r}: the reader {site.reader} has no {setting}")
    return reader
