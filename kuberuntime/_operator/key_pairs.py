"""A serving certificate with a CA of its own."""

import ssl
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=365)
# Long ago, so that no difference between two hosts' clocks makes a new certificate invalid.
_VALID_FROM = datetime(2020, 1, 1, tzinfo=UTC)
_PEM = serialization.Encoding.PEM


class KeyPair(NamedTuple):
    """In PEM. The CA's key is thrown away once it has signed this one certificate."""

    ca: bytes
    certificate: bytes
    key: bytes

    def __repr__(self) -> str:
        return "<KeyPair>"

    @classmethod
    def issue(cls, host: str, now: datetime) -> Self:
        ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        issuer = _name(f"webhook CA {x509.random_serial_number():x}"[:32])
        ca_id = x509.SubjectKeyIdentifier.from_public_key(ca_key.public_key())

        def sign(
            subject: x509.Name, own: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
        ) -> bytes:
            builder = x509.CertificateBuilder(
                issuer,
                subject,
                own.public_key(),
                x509.random_serial_number(),
                _VALID_FROM.replace(tzinfo=None),
                (now + LIFETIME).astimezone(UTC).replace(tzinfo=None),
            )
            for each in extensions:
                is_critical = isinstance(each, x509.BasicConstraints | x509.KeyUsage)
                builder = builder.add_extension(each, is_critical)
            return builder.sign(ca_key, hashes.SHA256()).public_bytes(_PEM)

        signs_certificates = x509.KeyUsage(
            False, False, False, False, False, True, False, False, False
        )
        return cls(
            sign(issuer, ca_key, x509.BasicConstraints(True, 0), signs_certificates, ca_id),
            sign(
                _name("webhook"),
                key,
                x509.SubjectAlternativeName([x509.DNSName(host)]),
                x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
                x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(ca_id),
            ),
            key.private_bytes(
                _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            ),
        )

    def expiry(self, host: str) -> datetime | None:
        """None unless it is whole, and is for `host`."""
        with suppress(ValueError, TypeError, x509.ExtensionNotFound, InvalidSignature):
            certificate = x509.load_pem_x509_certificate(self.certificate)
            certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(self.ca))
            key = serialization.load_pem_private_key(self.key, None)
            hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            if key.public_key() == certificate.public_key() and x509.DNSName(host) in hosts.value:
                return certificate.not_valid_after_utc
        return None

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # `ssl` takes a key only from a file. This one is private, and gone once it is loaded.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pem")
            path.write_bytes(self.certificate + b"\n" + self.key)
            context.load_cert_chain(path)
        return context


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
