"""The coordinator's certificates and the hospitals' keys."""

import base64
import hashlib
import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from fedcl.errors import FedclError

_VALID_FOR = timedelta(days=3650)


class Certificates(NamedTuple):
    authority: bytes
    server: bytes
    server_key: bytes


def make_certificates(host: str) -> Certificates:
    """The authority's key signs the server's certificate and is then forgotten."""
    authority_key, server_key = new_key(), new_key()
    try:
        address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host)

    def sign(name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        now, is_authority = datetime.now(UTC), key is authority_key
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN=fedcl {name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=fedcl authority"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _VALID_FOR)
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(issuer, critical=False)
            .add_extension(extension, critical=is_authority)
        )
        return certificate.sign(authority_key, hashes.SHA384()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    return Certificates(
        sign("authority", authority_key, signs_certificates),
        sign("server", server_key, x509.SubjectAlternativeName([address])),
        private_text(server_key),
    )


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def private_text(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())


def public_text(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"


def read_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise FedclError(f"{path}: not a key that `fedcl site key` made")
    return key


def read_public_key(path: Path) -> ec.EllipticCurvePublicKey:
    text = path.read_bytes()
    if b"PRIVATE KEY" in text:
        raise FedclError(
            f"{path}: a private key, which must never leave its hospital; "
            "have the hospital make a new one and send only the .pub file"
        )
    try:
        key = serialization.load_ssh_public_key(text.strip())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise FedclError(f"{path}: not the .pub file that `fedcl site key` made")
    return key


def fingerprint(text: bytes) -> str:
    """Of a key or certificate file, short enough to compare on the telephone."""
    code = base64.b32encode(hashlib.sha256(b"".join(text.split())).digest()).decode()
    return "-".join(code[start : start + 4] for start in range(0, 24, 4))
