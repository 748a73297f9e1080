"""The webhooks that can be added to a manager before it starts."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from kubeclient import Object, Selector, TypedObject
from kuberuntime._controller import Returns
from kuberuntime._conversion import PATH
from kuberuntime._errors import ManagerError
from kuberuntime._kinds import known_info
from kuberuntime._webhooks import FailurePolicy, Operation, Webhook, client_config, configurations
from kuberuntime._wiring import Wiring, read_arguments, require_function

R = TypeVar("R", bound=TypedObject)
N = TypeVar("N", bound=TypedObject)


class _WebhookOptions(TypedDict, total=False):
    name: str | None
    operations: Iterable[Operation]
    label_selector: str | Selector | None
    failure_policy: FailurePolicy
    timeout: int


class WebhookWiring(Wiring):
    """The part of `Manager` that takes admission and conversion handlers."""

    @overload
    def mutate(
        self,
        api_version: str,
        kind: str,
        handler: Callable[[dict[str, Any]], Returns[Mapping[str, Any]]],
        /,
        **options: Unpack[_WebhookOptions],
    ) -> None: ...

    @overload
    def mutate(
        self,
        shape: type[R],
        handler: Callable[[R], Returns[R]],
        /,
        **options: Unpack[_WebhookOptions],
    ) -> None: ...

    def mutate(self, *arguments: Any, **options: Unpack[_WebhookOptions]) -> None:
        """Has the API server store what `handler(obj)` returns, in place of what it was sent.

        `obj` is the handler's own to edit: an instance of the class, or else a dict. The options
        are those of `validate`, except that DELETE is not among the operations.
        """
        self._add_webhook("mutate", *arguments, **options)

    @overload
    def validate(
        self,
        api_version: str,
        kind: str,
        handler: Callable[[Object, Object | None], Returns[None]],
        /,
        **options: Unpack[_WebhookOptions],
    ) -> None: ...

    @overload
    def validate(
        self,
        shape: type[R],
        handler: Callable[[R, R | None], Returns[None]],
        /,
        **options: Unpack[_WebhookOptions],
    ) -> None: ...

    def validate(self, *arguments: Any, **options: Unpack[_WebhookOptions]) -> None:
        """Has the API server refuse a write for which `handler(obj, old)` raises, as with Denied.

        `old` is None for a creation. For a deletion, both are the stored object.

        `operations` are CREATE and UPDATE by default. `label_selector` limits it to objects that
        match before or after the change. The API server waits `timeout` seconds, 10 by default and
        at most 30. After that it follows `failure_policy`, which is "Fail" by default or "Ignore",
        and an `async def` is cancelled. `name` tells apart two webhooks of one kind in paths such
        as `/validate-apps-v1-deployment`, and is by default the kind in lower case.
        """
        self._add_webhook("validate", *arguments, **options)

    def webhook_configurations(
        self,
        *,
        url: str | None = None,
        service: Mapping[str, Any] | None = None,
        ca_bundle: bytes | str | None = None,
    ) -> list[dict[str, Any]]:
        """The manifests that send the API server to the webhooks, for the manager's namespaces.

        It finds them under `url`, or through the `service` of that `namespace`, `name` and `port`.
        `ca_bundle` is the PEM text that it should trust. A custom kind with no class is looked up
        in discovery. The manifests bear the manager's name. The port is 443 by default. Leave out
        `ca_bundle` if cert-manager injects it.
        """

        def plural_of(webhook: Webhook) -> str:
            known = known_info(webhook.api_version, webhook.kind, webhook.shape)
            return (known or self.client.resource(webhook.api_version, webhook.kind)).plural

        target = client_config(url, service, ca_bundle)
        webhooks = self._parts.webhooks.values()
        return configurations(self.name, webhooks, plural_of, self.namespaces, target)

    def convert(
        self,
        old: type[R],
        new: type[N],
        up: Callable[[R], Returns[N]],
        down: Callable[[N], Returns[R]],
    ) -> None:
        """Serves the conversion between two versions of a kind. Further calls make a chain.

        The metadata is carried over, and so is a status that a function leaves out and that fits.
        """
        self._require_server("convert")
        require_function(up)
        require_function(down)
        with self._adding("conversion"):
            self._parts.conversions.add(old, new, up, down)

    def conversion_configurations(
        self,
        *,
        url: str | None = None,
        service: Mapping[str, Any] | None = None,
        ca_bundle: bytes | str | None = None,
    ) -> dict[str, dict[str, Any]]:
        """By the name of each converted CRD, its `spec.conversion`. The arguments are as above."""
        target = client_config(url, service, ca_bundle)
        return {
            name: {
                "strategy": "Webhook",
                "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": target(PATH)},
            }
            for name in self._parts.conversions.crd_names()
        }

    def _add_webhook(
        self,
        verb: Literal["mutate", "validate"],
        *arguments: Any,
        name: str | None = None,
        operations: Iterable[Operation] = ("CREATE", "UPDATE"),
        label_selector: str | Selector | None = None,
        failure_policy: FailurePolicy = "Fail",
        timeout: int = 10,
    ) -> None:
        self._require_server(verb)
        shape, api_version, kind, handler = read_arguments(*arguments)
        webhook = Webhook(
            verb,
            api_version,
            kind,
            shape,
            handler,
            name or kind.lower(),
            (operations,) if isinstance(operations, str) else tuple(sorted(operations)),
            Selector.parse(label_selector or ""),
            failure_policy,
            timeout,
        )
        with self._adding("webhook", webhook.path, self._parts.webhooks):
            self._parts.webhooks[webhook.path] = webhook

    def _require_server(self, verb: str) -> None:
        if self._webhook_server is None:
            raise ManagerError(
                f"{verb} needs Manager(..., webhooks=WebhookServer(...)), "
                "or a manager that `python -m kuberuntime run` builds"
            )
