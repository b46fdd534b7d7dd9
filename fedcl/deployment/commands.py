"""The commands `fedcl deploy`, `fedcl server` and `fedcl site`."""

import json
import signal
from pathlib import Path
from typing import Annotated

import typer

from fedcl.errors import errors_as_messages

deploy = typer.Typer(help="Set up a coordinator and admit hospitals.", no_args_is_help=True)
server = typer.Typer(help="Run the coordinator's server and its studies.", no_args_is_help=True)
site = typer.Typer(help="Run a hospital's client.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The coordinator's folder.")]
KitFolder = Annotated[Path, typer.Argument(help="The hospital's kit.")]
SiteName = Annotated[str, typer.Argument(help="The site's name.")]


@deploy.command("init")
def init(
    folder: Folder,
    address: Annotated[str, typer.Option(help="HOST:PORT, as the hospitals reach the server.")],
    site: Annotated[list[str] | None, typer.Option(help="A site's name; repeatable.")] = None,
) -> None:
    """Make the coordinator's certificates, and a kit for each hospital."""
    from fedcl.deployment.coordinator import Coordinator
    from fedcl.deployment.keys import fingerprint

    with errors_as_messages():
        coordinator = Coordinator.create(folder, address, site or [])
        print(f"The coordinator's fingerprint is {fingerprint(coordinator.authority.read_bytes())}")
    for name in site or []:
        make_kit(folder, name)


@deploy.command("kit")
def make_kit(folder: Folder, name: SiteName) -> None:
    """Make a kit for another hospital."""
    from fedcl.deployment.coordinator import Coordinator

    with errors_as_messages():
        print(f"Send the folder {Coordinator(folder).make_kit(name)} to its hospital.")


@deploy.command()
def admit(
    folder: Folder,
    name: SiteName,
    key: Annotated[Path, typer.Argument(help="The .pub file that the hospital sent.")],
) -> None:
    """Let the holder of a key connect as this site."""
    from fedcl.deployment.coordinator import Coordinator

    with errors_as_messages():
        print(f"{name} is admitted. Its fingerprint is {Coordinator(folder).admit(name, key)}")


@deploy.command()
def revoke(folder: Folder, name: SiteName) -> None:
    """Bar a site's key, at once."""
    from fedcl.deployment.coordinator import Coordinator

    with errors_as_messages():
        Coordinator(folder).revoke(name)
    print(f"{name} is not admitted any more.")


@server.command("start")
def start_server(
    folder: Folder,
    listen: Annotated[
        str | None, typer.Option(help="The local address.", show_default="every interface")
    ] = None,
) -> None:
    """Serve the admitted hospitals until stopped."""
    from fedcl.deployment.coordinator import Coordinator
    from fedcl.deployment.log import start_logging

    with errors_as_messages():
        coordinator = Coordinator(folder)
        from fedcl.deployment.superlink import serve

        start_logging()
        serve(coordinator, listen)


@server.command()
def run(
    folder: Folder,
    study: Annotated[Path, typer.Argument(help="The study file.")],
    out: Annotated[Path, typer.Option(help="The run folder.")],
    skip_privileged: Annotated[
        bool, typer.Option("--skip-privileged", help="Leave out strategies that pool data.")
    ] = False,
) -> None:
    """Run a study at the hospitals. Run again, it resumes."""
    from fedcl.deployment.coordinator import Coordinator

    with errors_as_messages():
        coordinator = Coordinator(folder)
        from fedcl.deployment.run import run_deployed

        # Being stopped withdraws the open request, as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        run_deployed(coordinator, study, out, skip_privileged)


@server.command()
def status(folder: Folder) -> None:
    """Show the server, the study, and what each site is doing."""
    from fedcl.deployment.coordinator import Coordinator
    from fedcl.deployment.status import status_lines

    with errors_as_messages():
        print("\n".join(status_lines(Coordinator(folder))))


@site.command()
def key(kit: KitFolder) -> None:
    """Make the hospital's private key, which never leaves it."""
    from fedcl.deployment.keys import fingerprint
    from fedcl.deployment.kit import Kit

    with errors_as_messages():
        opened = Kit(kit)
        opened.make_key()
        print(f"Send {opened.public_key} to the coordinator, and compare by another channel:")
        print(f"The coordinator's fingerprint is {fingerprint(opened.authority.read_bytes())}")
        print(f"This site's fingerprint is {fingerprint(opened.public_key.read_bytes())}")


@site.command("start")
def start_site(
    kit: KitFolder,
    site_files: Annotated[
        list[Path], typer.Argument(help="Its site file, and any of its hospital's earlier tasks.")
    ],
) -> None:
    """Connect to the coordinator and answer it until stopped."""
    from fedcl.deployment.hospital import run_hospital
    from fedcl.deployment.kit import Kit
    from fedcl.deployment.log import start_logging

    with errors_as_messages():
        start_logging()
        run_hospital(Kit(kit), site_files)


@site.command()
def budget(
    kit: KitFolder, site_file: Annotated[Path, typer.Argument(help="Its site file.")]
) -> None:
    """Show how much privacy the site has spent."""
    from fedcl.config.policy import Policy
    from fedcl.deployment.kit import Kit
    from fedcl.deployment.site_files import read_site_files
    from fedcl.privacy.ledger import Ledger

    with errors_as_messages():
        opened = Kit(kit)
        policy = read_site_files(opened, [site_file])[0].policy or Policy()
        ledger = Ledger(policy.ledger or opened.ledger)
        for entry in ledger.entries():
            print(f"{entry.time:%Y-%m-%d %H:%M}  {entry.purpose:<8}  {entry.release}")
        print(f"Private work has spent an epsilon of {ledger.spent(policy.delta):.2f}", end=" ")
    limit = f"of {policy.epsilon:g}" if policy.epsilon else "with no [policy] epsilon to limit it"
    print(f"{limit}, at delta {policy.delta:g}.")


@site.command()
def audit(
    kit: KitFolder,
    as_json: Annotated[bool, typer.Option("--json", help="Print each entry as JSON.")] = False,
) -> None:
    """Show every message that came in or went out, and verify the log."""
    from fedcl.deployment.audit import AuditLog
    from fedcl.deployment.kit import Kit

    line = "{number:>5}  {time}  {direction:<3}  {bytes:>13,} bytes  {digest:.16}  {kind}"
    with errors_as_messages():
        entry = None
        for entry in AuditLog(Kit(kit).audit_log).entries():
            print(json.dumps(entry) if as_json else line.format_map(entry))
    verdict = f"entry {entry['number']} has the hash {entry['hash']}" if entry else "it is empty"
    typer.echo(f"The log is intact; {verdict}.", err=as_json)
