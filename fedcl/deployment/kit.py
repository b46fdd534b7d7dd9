"""A hospital's kit: who it is, where the server is, and all that the hospital stores."""

from pathlib import Path

from fedcl.config.site import Name
from fedcl.deployment import keys
from fedcl.deployment.folders import Address
from fedcl.errors import FedclError
from fedcl.privacy.ledger import LEDGER_NAME
from fedcl.storage import write_atomically

_README = """\
This kit connects the site "{name}" to the fedcl server at {address}. It holds no secret.

1. fedcl site key THIS_FOLDER
   Makes your private key, which stays here. Send only the .pub file to the coordinator, and
   compare the two fingerprints that the command prints by another channel.
2. fedcl site start THIS_FOLDER SITE.toml
   Connects outwards and answers the coordinator, as far as [policy] in your site file allows.
3. fedcl site audit THIS_FOLDER
   Shows every message that came in or went out.
"""


class KitSettings(Address):
    name: Name


class Kit:
    def __init__(self, path: Path) -> None:
        if not (path / "kit.toml").is_file():
            raise FedclError(f"{path}: not a kit; the coordinator's `fedcl deploy init` makes them")
        self.path = path.absolute()
        self.settings = KitSettings.load(path / "kit.toml")
        self.authority = self.path / "authority.crt"
        self.private_key = self.path / "private.key"
        self.public_key = self.path / f"{self.settings.name}.pub"
        self.state = self.path / "state"
        self.audit_log = self.path / "audit.jsonl"
        self.models = self.state / "models"
        self.ledger = self.path / LEDGER_NAME
        self.lock = self.path / ".lock"

    def make_key(self) -> None:
        """An existing key is kept."""
        if not self.private_key.exists():
            write_atomically(self.private_key, keys.private_text(keys.new_key()), private=True)
        public = keys.read_private_key(self.private_key).public_key()
        write_atomically(self.public_key, keys.public_text(public))


def write_kit(path: Path, settings: KitSettings, authority: bytes) -> None:
    name, address = settings.name, settings.address
    write_atomically(path / "authority.crt", authority)
    write_atomically(path / "README.txt", _README.format(name=name, address=address))
    write_atomically(path / "kit.toml", f'format = 1\nname = "{name}"\naddress = "{address}"\n')
