"""The coordinator's folder. Whoever can write to it controls the deployment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from fedcl.deployment import keys
from fedcl.deployment.folders import Address
from fedcl.deployment.kit import KitSettings, write_kit
from fedcl.deployment.mailbox import Mailbox
from fedcl.errors import FedclError, suggestion
from fedcl.storage import write_atomically

_SETTINGS = "deployment.toml"


class Coordinator:
    def __init__(self, path: Path) -> None:
        if not (path / _SETTINGS).is_file():
            raise FedclError(f"{path}: not a coordinator's folder; `fedcl deploy init` makes one")
        self.path = path.absolute()
        self.settings = Address.load(path / _SETTINGS)
        self.authority = self.path / "authority.crt"
        self.certificate, self.private_key = self.path / "server.crt", self.path / "server.key"
        self.server_lock, self.study_lock = self.path / ".server.lock", self.path / ".study.lock"

    @classmethod
    def create(cls, path: Path, address: str, sites: Sequence[str]) -> Self:
        settings = Address.parse({"address": address}, origin="--address")
        for name in sites:
            KitSettings.parse({"address": address, "name": name}, origin="--site")
        if path.exists() and any(path.iterdir()):
            raise FedclError(f"{path}: not empty; to add a site, use `fedcl deploy kit`")
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o700)
        certificates = keys.make_certificates(settings.host)
        write_atomically(path / "authority.crt", certificates.authority)
        write_atomically(path / "server.crt", certificates.server)
        write_atomically(path / "server.key", certificates.server_key, private=True)
        write_atomically(path / _SETTINGS, f'format = 1\naddress = "{settings.address}"\n')
        return cls(path)

    def make_kit(self, name: str) -> Path:
        settings = KitSettings.parse({"address": self.settings.address, "name": name}, origin="kit")
        for other in self.sites():
            if other != settings.name and other.casefold() == settings.name.casefold():
                raise FedclError(f"the site {other!r} differs from {name!r} only in letter case")
        if (self.path / "kits" / settings.name / "private.key").exists():
            raise FedclError(f"the kit of {name!r} is in use where it was made, and holds its key")
        self.mailbox(settings.name).folder.mkdir(parents=True, exist_ok=True)
        write_kit(self.path / "kits" / settings.name, settings, self.authority.read_bytes())
        return self.path / "kits" / settings.name

    def sites(self) -> list[str]:
        """Those that a kit was made for."""
        return sorted(path.name for path in self.path.glob("sites/*/"))

    def require_site(self, name: str) -> None:
        if name not in self.sites():
            raise FedclError(
                f"{self.path}: no site {name!r} (`fedcl deploy kit` adds one); "
                + suggestion(name, self.sites())
            )

    def mailbox(self, name: str) -> Mailbox:
        return Mailbox(self.path / "sites" / name)

    def key_file(self, name: str) -> Path:
        """It exists while the site is admitted."""
        return self.path / "admitted" / f"{name}.pub"

    def admitted(self) -> dict[str, Path]:
        return {path.stem: path for path in self.path.glob("admitted/*.pub")}

    def admit(self, name: str, public_key: Path) -> str:
        """Bind `name` to a key, and return the key's fingerprint."""
        self.require_site(name)
        text = keys.public_text(keys.read_public_key(public_key))
        for other, file in self.admitted().items():
            if other != name and file.read_bytes() == text:
                raise FedclError(f"{public_key}: this key is already the site {other!r}")
            if other == name and file.read_bytes() != text:
                raise FedclError(f"the site {name!r} has another key; revoke that one first")
        write_atomically(self.key_file(name), text)
        return keys.fingerprint(text)

    def revoke(self, name: str) -> None:
        self.require_site(name)
        self.key_file(name).unlink(missing_ok=True)
