"""TLS setup that verifies the broker's certificate by the same rules as Mosquitto's own clients."""

import ipaddress
import ssl
from typing import Any

from stillwatch.config.site import Broker
from stillwatch.errors import StillwatchError


def create_tls_context(broker: Broker) -> ssl.SSLContext | None:
    """Return the TLS context for `broker`, or None if its URL is not mqtts://."""
    if broker.url_parts.scheme != "mqtts":
        return None
    try:
        context = ssl.create_default_context(cafile=broker.ca_file)
        if broker.cert_file:
            # Without a password argument, OpenSSL would prompt on the terminal.
            context.load_cert_chain(broker.cert_file, broker.key_file, "")
    except OSError as error:
        raise StillwatchError(
            f"Cannot read mqtt's ca_file, cert_file or key_file ({error.strerror}). Give PEM files with no password."
        ) from None
    # Python 3.13 requires extensions that Mosquitto's documented CA setup omits. The chain is still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if _parse_ip_address(broker.address[0]):
        context.check_hostname = False
        context.sslsocket_class = _AddressCheckingSocket
    return context


class _AddressCheckingSocket(ssl.SSLSocket):
    """Socket that verifies the server's IP address against its certificate before any data is sent.

    Unlike OpenSSL, it falls back to the common name if there are no subject alternative names, as in certificates
    from Mosquitto's documented setup.
    """

    def do_handshake(self, block: bool = False) -> None:
        super().do_handshake(block)
        certificate: Any = self.getpeercert()
        subject = [field for fields in certificate["subject"] for field in fields]
        fields = certificate.get("subjectAltName") or subject
        addresses = [
            _parse_ip_address(name) for field_type, name in fields if field_type in ("IP Address", "commonName")
        ]
        if ipaddress.ip_address(str(self.server_hostname)) not in addresses:
            error = ssl.SSLCertVerificationError()
            error.verify_message = f"its certificate is not for {self.server_hostname}"
            raise error


def _parse_ip_address(text: str) -> object:
    try:
        return ipaddress.ip_address(text.strip())
    except ValueError:
        return None
