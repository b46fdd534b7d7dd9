"""The site files that a hospital's client is started with."""

from collections.abc import Sequence
from pathlib import Path

from fedcl.config.site import SiteConfig
from fedcl.data.reader import find_reader
from fedcl.deployment.kit import Kit
from fedcl.errors import ConfigError, suggestion
from fedcl.plugins import load_plugin_files, plugin_names
from fedcl.privacy.ledger import Ledger


def read_site_files(kit: Kit, site_files: Sequence[Path]) -> list[SiteConfig]:
    """The kit's own site first."""
    name = kit.settings.name
    own, *others = sorted(map(SiteConfig.load, site_files), key=lambda site: site.name != name)
    if own.name != name:
        raise ConfigError(
            f"{site_files[0]}: names the site {own.name!r}, but the kit is for {name!r}"
        )
    for other in others:
        if (other.home, other.policy) != (own.home, own.policy):
            raise ConfigError(f"sites {name!r} and {other.name!r} differ in hospital or [policy]")
    ledger = own.policy and own.policy.ledger
    if ledger and ledger != kit.ledger.resolve() and Ledger(kit.ledger).entries():
        raise ConfigError(f"{kit.ledger}: holds spending that {ledger} would forget; move it there")
    load_plugin_files(own.plugins)
    installed = plugin_names("strategy")
    for strategy in own.policy.strategies or () if own.policy else ():
        if strategy not in installed:
            hint = suggestion(strategy, installed)
            raise ConfigError(f"site {name!r}: [policy] strategies: unknown {strategy!r}; {hint}")
    for site in own, *others:
        find_reader(site)
        if not site.path.exists():
            raise ConfigError(f"{site.path}: does not exist (the path of site {site.name!r})")
    return [own, *others]
