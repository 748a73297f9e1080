"""The `oidc` auth provider: an ID token, which a refresh token renews."""

import base64
import math
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec
import urllib3

from kubeclient._config.endpoint import Endpoint, Pem, proxy_for, root_cause
from kubeclient._config.kubeconfig import AuthProvider, Found, Kubeconfig, save_auth_provider
from kubeclient._errors import ConfigError

_EXPIRY_MARGIN_SECONDS = 10.0
_TIMEOUT_SECONDS = 30.0
# A refresh token may be good for one use, so the clients of a process take turns.
_refreshing = threading.Lock()


class _Claims(msgspec.Struct):
    exp: float = math.inf


class _Answer(msgspec.Struct):
    """Of discovery, or of the token endpoint."""

    token_endpoint: str | None = None
    id_token: str | None = None
    refresh_token: str | None = None
    error: str | None = None


def id_token(user: Found, strict_x509: bool) -> tuple[str, float]:
    """The token, and when it expires. A renewal is saved: the old refresh token may be spent."""
    with _refreshing:
        user = Kubeconfig([user.path]).find("user", user.entry.name)
        config = (user.entry.user.auth_provider or AuthProvider()).config
        token = config.get("id-token")
        if not token or _expiry(token) < time.time() + _EXPIRY_MARGIN_SECONDS:
            token, refresh_token = _refresh(config, strict_x509)
            save_auth_provider(user, {"id-token": token, "refresh-token": refresh_token})
        return token, _expiry(token)


def _expiry(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except (ValueError, msgspec.DecodeError):
        raise ConfigError("the OIDC id-token is not a JWT") from None


def _refresh(config: dict[str, str], strict_x509: bool) -> tuple[str, str]:
    for key in ("idp-issuer-url", "client-id", "refresh-token"):
        if not config.get(key):
            raise ConfigError(f"there is no valid OIDC id-token, and no {key} to get one with")
    issuer = config["idp-issuer-url"].rstrip("/")
    failure = f"the OIDC provider {issuer} did not renew the id-token"
    ca = None
    if data := config.get("idp-certificate-authority-data"):
        ca = Pem(base64.b64decode(data))
    elif file := config.get("idp-certificate-authority"):
        ca = Pem.read(Path(file))

    def ask(method: str, url: str, **options: Any) -> tuple[int, _Answer]:
        # Only discovery may be redirected: the other request carries the secrets.
        retries = urllib3.Retry(connect=False, read=False, other=0) if method == "GET" else False
        try:
            with Endpoint(url, proxy_for(url), strict_x509, ca).pool_manager() as http:
                response = http.request(
                    method, url, timeout=_TIMEOUT_SECONDS, retries=retries, **options
                )
        except urllib3.exceptions.HTTPError as error:
            cause = root_cause(error)
            raise ConfigError(f"{failure}: {getattr(cause, 'strerror', None) or cause}") from None
        try:
            return response.status, msgspec.json.decode(response.data, type=_Answer)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return response.status, _Answer()

    code, answer = ask("GET", f"{issuer}/.well-known/openid-configuration")
    if not (url := answer.token_endpoint):
        raise ConfigError(f"{failure}: its discovery answered {code} with no token_endpoint")
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client = {"client_id": config["client-id"], "client_secret": config.get("client-secret", "")}
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    basic = urllib3.make_headers(basic_auth=":".join(map(quote_plus, client.values())))
    # Providers want the client named in a header or in the form. Go tries them in this order.
    code, answer = ask("POST", url, headers=form | basic, body=urlencode(grant))
    if code != 200:
        fields = {name: value for name, value in (grant | client).items() if value}
        code, answer = ask("POST", url, headers=form, body=urlencode(fields))
    if not answer.id_token:
        raise ConfigError(f"{failure}: it answered {code} with {answer.error or 'no id_token'}")
    return answer.id_token, answer.refresh_token or config["refresh-token"]
