"""The `gcp` auth provider. kubectl has dropped it, and the official package still has it."""

import math

from kubernetes.client import Configuration
from kubernetes.config import ConfigException, kube_config

from kubeclient._config.kubeconfig import AuthProvider, Found, save_auth_provider
from kubeclient._errors import ConfigError


def access_token(user: Found, provider: AuthProvider) -> tuple[str, float]:
    """The token, and when it expires. A renewal is saved."""
    config = dict(provider.config)
    loader = kube_config.KubeConfigLoader(
        {
            "clusters": [{"name": "gcp", "cluster": {}}],
            "users": [
                {"name": "gcp", "user": {"auth-provider": {"name": "gcp", "config": config}}}
            ],
            "contexts": [{"name": "gcp", "context": {"cluster": "gcp", "user": "gcp"}}],
        },
        active_context="gcp",
        config_persister=lambda: save_auth_provider(user, config),
    )
    try:
        loader.load_and_set(Configuration())
    except ConfigException as error:
        raise ConfigError(str(error)) from None
    expiry = getattr(loader, "expiry", None)
    return config["access-token"], expiry.timestamp() if expiry else math.inf
