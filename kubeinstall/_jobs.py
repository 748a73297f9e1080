"""`Jobs`: the life cycle of single Jobs."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import tenacity

from kubeclient import (
    AlreadyExists,
    Cancellation,
    Client,
    Conflict,
    Forbidden,
    Invalid,
    Object,
    Resource,
    Selector,
)
from kubeinstall._decide import immutable_fields
from kubeinstall._errors import ObjectError, about
from kubeinstall._job_manifest import (
    MANAGER,
    SPEC_HASH,
    hashes,
    metadata_patch,
    portable,
    spec_patch,
)
from kubeinstall._kinds import fetch
from kubeinstall._manifests import Manifest
from kubeinstall._model import Outcome, Progress, Ref
from kubeinstall._operation import Operation
from kubeinstall._prune import delete
from kubeinstall._targets import without
from kubeinstall._waiting import Subject, Waiter, wait_until_gone


class Jobs:
    """Applies, reads, awaits and deletes single Jobs, which belong to no set.

    No `namespace` means the client's. A `timeout` is in seconds, and None waits for ever.
    `progress` and `cancel` are as for `Bundle`.
    """

    def __init__(
        self,
        client: Client,
        *,
        progress: Progress | None = None,
        cancel: Cancellation | None = None,
    ) -> None:
        self._client = client
        self._cancel = cancel or Cancellation()
        self._operation = partial(Operation, client, progress=progress, cancel=cancel)

    def apply(
        self,
        manifest: Manifest | Mapping[str, Any],
        namespace: str | None = None,
        *,
        wait: bool = False,
        timeout: float | None = 60.0,
    ) -> Outcome:
        """Creates the Job or patches it. It is replaced only if an immutable field has changed.

        The same spec runs nothing, even if the Job failed. A patch removes only the labels and
        annotations that `apply` set, and in a Job that `apply` created it leaves the fields that
        only others have set. As with kubectl, a Job that gains `parallelism` keeps its default of
        one completion. With `wait` it returns when the Job is complete.
        """
        manifest = manifest if isinstance(manifest, Manifest) else Manifest(dict(manifest))
        body = _job_body(manifest, namespace)
        ref = self._ref(manifest.name, namespace or manifest.namespace)
        # Each of these means that the Job changed between the read and the write.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((Conflict, AlreadyExists)),
            stop=tenacity.stop_after_attempt(10),
            reraise=True,
        )
        with self._operation(timeout) as operation, about(ref, manifest.place):
            outcome, job = retrying(self._converge, operation, ref, body)
            operation.report(outcome)
            if wait:
                _until_complete(operation, Subject(self._jobs(), ref, job))
            return outcome

    def get(self, name: str, namespace: str | None = None) -> dict[str, Any]:
        """Returns any Job as a manifest that can be applied again.

        It leaves out the status, owners, finalizers and, unless `manualSelector` is set, the
        selector and labels that the server generated.
        """
        return portable(self._require(self._ref(name, namespace)))

    def exists(self, name: str, namespace: str | None = None) -> bool:
        """Says whether there is such a Job, whatever its state."""
        return self._fetch(self._ref(name, namespace)) is not None

    def wait(
        self, name: str, namespace: str | None = None, *, timeout: float | None = 60.0
    ) -> None:
        """Returns when the Job is complete, and waits on while it is suspended.

        Raises `WorkFailed` if it fails or is deleted, and `WaitTimeout`.
        """
        ref = self._ref(name, namespace)
        with self._operation(timeout) as operation, about(ref):
            _until_complete(operation, Subject(self._jobs(), ref, self._require(ref)))

    def delete(
        self, name: str, namespace: str | None = None, *, timeout: float | None = 60.0
    ) -> bool:
        """Returns when the Job and its Pods are gone, and says whether there was such a Job."""
        ref = self._ref(name, namespace)
        with self._operation(timeout) as operation, about(ref):
            if live := self._fetch(ref):
                self._remove(operation, ref, live)
                operation.report(Outcome(ref, "deleted", object=live))
            return live is not None

    def _jobs(self) -> Resource:
        return self._client.resource("batch/v1", "Job", cancel=self._cancel)

    def _ref(self, name: str, namespace: str | None) -> Ref:
        return Ref.of("batch/v1", "Job", namespace or self._client.namespace, name)

    def _fetch(self, ref: Ref) -> Object | None:
        with about(ref):
            return fetch(self._jobs(), ref, self._cancel)

    def _require(self, ref: Ref) -> Object:
        if (live := self._fetch(ref)) is None:
            raise ObjectError(ref, "not found")
        return live

    def _converge(
        self, operation: Operation, ref: Ref, body: dict[str, Any]
    ) -> tuple[Outcome, Object]:
        live = self._fetch(ref)
        detail = ""
        if live and not live.deletion_timestamp:
            try:
                return self._update(ref, body, live)
            except Invalid as error:
                if not (fields := immutable_fields(error)):
                    raise
                detail = f"{', '.join(fields)} cannot be changed"
        if live:
            self._remove(operation, ref, live)
        annotations = body["metadata"].get("annotations", {}) | hashes(body)
        job = self._create(body, body["metadata"] | {"annotations": annotations}, ref.namespace)
        return Outcome(ref, "replaced" if live else "created", detail, object=job), job

    def _update(self, ref: Ref, body: dict[str, Any], live: Object) -> tuple[Outcome, Object]:
        metadata, spec = metadata_patch(body, live), {}
        if live.annotations.get(SPEC_HASH) != hashes(body)[SPEC_HASH]:
            spec = spec_patch(body, self._defaulted(body, live), live)
        if not (metadata or spec):
            return Outcome(ref, "unchanged", object=live), live
        if SPEC_HASH in live.annotations:
            metadata["annotations"] = metadata.get("annotations", {}) | hashes(body)
        patch = {"metadata": metadata | {"resourceVersion": live.resource_version}, "spec": spec}
        job = self._jobs().patch(
            ref.name, patch, ref.namespace, field_manager=MANAGER, cancel=self._cancel
        )
        detail = ", ".join(f"spec.{key}" for key in sorted(spec)) or "metadata only"
        return Outcome(ref, "updated", detail, object=job), job

    def _defaulted(self, body: dict[str, Any], live: Object) -> Object:
        """A dry run under another name fills in the defaults, so that like is compared with like.

        It also refuses an invalid spec while the old Job is still there.
        """
        prefix = live.name[:40].rstrip(".")
        metadata = without(body["metadata"], ["name"]) | {"generateName": prefix}
        return self._create(body, metadata, live.namespace, dry_run=True)

    def _create(
        self, body: dict[str, Any], metadata: dict[str, Any], namespace: str, dry_run: bool = False
    ) -> Object:
        return self._jobs().create(
            body | {"metadata": metadata},
            namespace,
            dry_run=dry_run,
            field_manager=MANAGER,
            field_validation="Strict",
            cancel=self._cancel,
        )

    def _remove(self, operation: Operation, ref: Ref, job: Object) -> None:
        subject = Subject(self._jobs(), ref, job)
        delete(operation, subject)
        wait_until_gone(operation, [subject])
        # The garbage collector lets a Job go without the Pods that it has not heard of yet.
        pods = self._client.resource("v1", "Pod", cancel=self._cancel)
        selector = Selector.from_spec(job["spec"]["selector"])
        with suppress(Forbidden):
            left = [
                Subject(pods, Ref.of("v1", "Pod", pod.namespace, pod.name), pod)
                for pod in pods.list(ref.namespace, label_selector=selector, cancel=self._cancel)
                if any(owner.uid == job.uid for owner in pod.owner_references)
            ]
            wait_until_gone(operation, left)


def _job_body(manifest: Manifest, namespace: str | None) -> dict[str, Any]:
    if (manifest.api_version, manifest.kind) != ("batch/v1", "Job"):
        raise manifest.error(
            f"expected a batch/v1 Job, found {manifest.api_version} {manifest.kind}"
        )
    if namespace and manifest.namespace not in ("", namespace):
        raise manifest.error(f"the Job names the namespace {manifest.namespace}, not {namespace}")
    if not isinstance(manifest.body.get("spec"), dict):
        raise manifest.error("spec is missing, or is not a mapping")
    return portable(manifest.body, keep=("finalizers", "ownerReferences"))


def _until_complete(operation: Operation, subject: Subject) -> None:
    waiter = Waiter(operation)
    waiter.add([subject], announce_ready=True)
    waiter.wait()
