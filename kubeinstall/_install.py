"""One run over a set's manifests: for real, or as a preview."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import structlog

from kubeclient import AlreadyExists, ApiError, Forbidden, KubeError, NotFound, Resource
from kubeinstall._crds import wait_until_served
from kubeinstall._decide import Decider, Policy
from kubeinstall._diff import render
from kubeinstall._errors import InstallError, ObjectError, about
from kubeinstall._extensions import backend, correction, is_failure
from kubeinstall._hooks import HookRunner
from kubeinstall._inventory import Identity, InventoryStore
from kubeinstall._kinds import CRD, JOB, NAMESPACE, fetch, served, stages
from kubeinstall._manifests import Manifest
from kubeinstall._model import GroupKind, Outcome, Ref
from kubeinstall._operation import Operation
from kubeinstall._ownership import is_applied
from kubeinstall._prune import Pruner, delete
from kubeinstall._readiness import pause
from kubeinstall._repair import Repairer
from kubeinstall._targets import Resolver, Target, defined_kind
from kubeinstall._waiting import Subject, Waiter, wait_until_gone

log = structlog.get_logger("kubeinstall")

_IMPLIED = "needed by the set, but no part of it"
_NO_WRITE = ("unchanged", "ignored")


class Run:
    """Making one reads the cluster, and raises for all that is known to be wrong before a write."""

    def __init__(
        self,
        operation: Operation,
        identity: Identity,
        manifests: Sequence[Manifest],
        policy: Policy,
        respect_namespaces: bool,
        hook: HookRunner,
    ) -> None:
        self._operation = operation
        self._identity = identity
        self._hook = hook
        operation.client.refresh_discovery()
        self._inventory = InventoryStore(operation.client, identity, operation.cancel)
        # Only these may be pruned: what a concurrent run records later is not ours to judge.
        self._recorded = self._inventory.read()
        self._decider = Decider(identity, policy, operation.cancel)
        self._resolver = Resolver(
            operation, identity, manifests, respect_namespaces, self._recorded
        )
        self._targets = self._resolver.resolve(manifests)
        self._warn_of_moves()
        self._members = self._screen(self._targets)
        staying = [target.ref for target in self._targets]
        self._pruner = Pruner(
            operation, identity, hook, policy.allow_destructive, self._recorded, staying
        )

    def _warn_of_moves(self) -> None:
        for target in self._targets:
            ref, named = target.ref, target.manifest.namespace
            if ref.namespace and named not in ("", ref.namespace):
                place = f"{target.place}: " if target.place else ""
                log.warning(
                    f"{place}{ref.kind} {ref.name} names the namespace {named}, but goes into "
                    f"{ref.namespace}; --respect-namespaces leaves it there"
                )

    def _screen(self, targets: Sequence[Target]) -> list[Ref]:
        """The targets that will be written, as far as the server has their kinds."""
        decisions = [(each, self._decider.screen(each, each.live)) for each in targets]
        return [
            target.ref
            for target, decision in decisions
            if target.resource and not (decision and decision.action == "ignored")
        ]

    def _implied_namespaces(self) -> list[Ref]:
        names = {self._identity.namespace, *(each.ref.namespace for each in self._targets)}
        names -= {"", *(e.ref.name for e in self._targets if e.ref.group_kind == NAMESPACE)}
        return [Ref.of("v1", "Namespace", "", name) for name in sorted(names)]

    def _namespaces(self) -> Resource:
        return self._operation.client.resource("v1", "Namespace", cancel=self._operation.cancel)


class Preview(Run):
    def run(self) -> None:
        operation = self._operation
        self._repairer = Repairer(
            operation, self._identity, self._recorded, self._pruner, self._targets
        )
        for ref in self._implied_namespaces():
            with about(ref), suppress(Forbidden):
                if fetch(self._namespaces(), ref, operation.cancel) is None:
                    operation.report(Outcome(ref, "created", _IMPLIED))
        for stage in stages(self._targets, lambda target: target.ref):
            for outcome in operation.each(self._preview, stage):
                operation.report(outcome)
        self._pruner.preview()

    def _preview(self, target: Target) -> Outcome:
        with about(target.ref, target.place):
            try:
                if target.resource:
                    return self._dry_run(target, target.resource)
            except ApiError as error:
                if not self._may_pass_later(target, error):
                    raise
        detail = "not checked by the server: it needs objects that are not applied yet"
        if target.live and is_applied(target.body, target.live, self._identity):
            return Outcome(target.ref, "unchanged", detail, object=target.live)
        exists = target.live or (target.resource is None and target.ref in self._recorded)
        diff = render(target.ref, target.live, target.body)
        return Outcome(target.ref, "updated" if exists else "created", detail, diff)

    def _dry_run(self, target: Target, resource: Resource) -> Outcome:
        ref = target.ref
        action, live, after, detail = self._decider.decide(target, resource)
        if action in _NO_WRITE:
            return Outcome(ref, action, detail, object=live)
        if live is None:
            after = self._decider.apply(resource, target.body, dry_run=True)
        diff = render(ref, live, after or target.body)
        return Outcome(ref, action, detail or ("" if diff else "field ownership only"), diff, after)

    def _may_pass_later(self, target: Target, error: ApiError) -> bool:
        """A dry run cannot see the namespace, account, schema or repair that the set brings."""
        if blamed := self._repairer.blame(target.ref, error):
            extensions = correction(blamed, self._targets)
            leaving = blamed - {each.ref for each in extensions}
            involved = [*extensions, *backend(extensions, self._targets)]
            return bool(leaving) or any(map(self._would_change, involved))
        if isinstance(error, NotFound):
            return True
        if isinstance(error, Forbidden):
            return "not found" in error.message or "no PriorityClass" in error.message
        return target.ref.group_kind in self._changed_kinds()

    def _would_change(self, target: Target) -> bool:
        if target.resource is None:
            return True
        try:
            return self._decider.decide(target, target.resource).action not in _NO_WRITE
        except ApiError as error:
            return is_failure(error.message)

    def _changed_kinds(self) -> set[GroupKind | None]:
        changed = {outcome.ref for outcome in self._operation.outcomes if outcome.changed}
        crds = (each for each in self._targets if each.ref.group_kind == CRD)
        return {defined_kind(crd.body) for crd in crds if crd.ref in changed}


class Install(Run):
    def run(self, wait: bool) -> None:
        operation = self._operation
        self._hook("before_install", [target.manifest for target in self._targets])
        self._applied: dict[Ref, Subject | None] = {}
        self._repairer = Repairer(
            operation, self._identity, self._recorded, self._pruner, self._targets, self._repair
        )
        with self._repairer as repairer:
            repairer.undo_interrupted()
            waiter = Waiter(operation, on_pending=repairer.admit_pods)
            # The inventory needs its namespace first. Should the run die in between, the field
            # manager on that namespace tells the next one whose it is.
            home = Ref.of("v1", "Namespace", "", self._identity.namespace)
            repairer.each(self._apply, [target for target in self._targets if target.ref == home])
            repairer.each(self._ensure_namespace, self._implied_namespaces())
            repairer.attempt(self._record)
            try:
                self._apply_stages([t for t in self._targets if t.ref != home], waiter, wait)
            except (InstallError, ApiError):
                with suppress(InstallError, KubeError):
                    self._record()
                raise
            # Again, in case a concurrent run has pruned an entry meanwhile.
            repairer.attempt(self._record)
            self._pruner.prune(self._inventory, repairer)
            if wait:
                waiter.confirm()
        self._hook("after_install", list(operation.outcomes))

    def _record(self) -> None:
        self._inventory.record(self._members)

    def _repair(self, targets: Sequence[Target]) -> list[Subject]:
        """Applies these ahead of their turn, which may be before the inventory has them."""
        joining = {t.ref for t in targets if not (t.live and self._identity.owns(t.live))}
        joining -= self._applied.keys()
        if unrecorded := [ref for ref in self._members if ref in joining]:
            self._repairer.attempt(partial(self._inventory.record, unrecorded))
        return self._apply_stages(targets, Waiter(self._operation), wait=False)

    def _apply_stages(self, targets: Sequence[Target], waiter: Waiter, wait: bool) -> list[Subject]:
        applied: list[Subject] = []
        jobs: list[Subject] = []
        for stage in stages(targets, lambda target: target.ref):
            if any(target.resource is None for target in stage):
                resolve = partial(self._resolve_late, stage, jobs, waiter if wait else None)
                stage = self._repairer.attempt(resolve)
            subjects = [each for each in self._repairer.each(self._apply, stage) if each]
            applied += subjects
            kind = stage[0].ref.group_kind
            if kind == CRD:
                wait_until_served(self._operation, subjects, waiter)
            elif wait:
                waiter.add(subjects)
            if kind == JOB:
                jobs = subjects
        return applied

    def _resolve_late(
        self, stage: list[Target], jobs: list[Subject], waiter: Waiter | None
    ) -> list[Target]:
        """For a kind that was not served at the start: the set makes it, or repairs it."""
        operation, ref = self._operation, stage[0].ref
        if ref.group_kind not in self._resolver.crds:
            if waiter is None:
                waiter = Waiter(operation)
                waiter.add(jobs)
            waiter.wait(job.ref for job in jobs)
            operation.client.refresh_discovery()
            with about(ref):
                resource = served(operation.client, ref, operation.cancel)
            if resource is None:
                wait_until_served(operation, self._find_crd(ref.group_kind), Waiter(operation))
        targets = self._resolver.resolve([target.manifest for target in stage], last_chance=True)
        self._members += self._screen(targets)
        self._pruner.keep([target.ref for target in targets])
        self._record()
        return targets

    def _find_crd(self, kind: GroupKind) -> list[Subject]:
        cancel = self._operation.cancel
        api_version = f"{CRD[0]}/v1"
        crds = self._operation.client.resource(api_version, CRD[1], cancel=cancel)
        with suppress(Forbidden):
            for name in (crd.name for crd in crds.list(metadata_only=True, cancel=cancel)):
                ref = Ref.of(api_version, CRD[1], "", name)
                crd = fetch(crds, ref, cancel) if name.partition(".")[2] == kind[0] else None
                if crd and defined_kind(crd) == kind:
                    return [Subject(crds, ref, crd)]
        return []

    def _ensure_namespace(self, ref: Ref) -> None:
        namespaces, cancel = self._namespaces(), self._operation.cancel
        with about(ref):
            try:
                live = fetch(namespaces, ref, cancel)
            except Forbidden:  # An account that is confined to its namespace, which then exists.
                return
            if live and not live.deletion_timestamp:
                return
            if live:
                wait_until_gone(self._operation, [Subject(namespaces, ref, live)])
            self._hook("before_create", ref)
            with suppress(AlreadyExists):
                made = namespaces.create({"metadata": {"name": ref.name}}, cancel=cancel)
                self._done("after_create", Outcome(ref, "created", _IMPLIED, object=made))

    def _apply(self, target: Target) -> Subject | None:
        """Returns what there is to wait for. A repair may have applied it ahead of its turn."""
        if target.ref not in self._applied:
            self._applied[target.ref] = self._write(target)
        return self._applied[target.ref]

    def _write(self, target: Target) -> Subject | None:
        ref, resource, paused = target.ref, target.resource, bool(pause(target.body))
        assert resource is not None
        with about(ref, target.place):
            action, live, _, detail = self._decider.decide(target, resource)
            if live and action in _NO_WRITE:
                self._operation.report(Outcome(ref, action, detail, object=live))
                subject = Subject(resource, ref, live, may_pause=paused)
                return subject if action == "unchanged" else None
            if live and action == "replaced":
                self._remove(Subject(resource, ref, live))
            elif live and action == "created":
                wait_until_gone(self._operation, [Subject(resource, ref, live)])
            verb = "update" if action == "updated" else "create"
            self._hook(f"before_{verb}", ref)
            if live and action == "updated":
                written = self._decider.update(resource, target.body, live)
            else:
                written = self._decider.apply(resource, target.body)
        self._done(f"after_{verb}", Outcome(ref, action, detail, object=written))
        return Subject(resource, ref, written, just_written=True, may_pause=paused)

    def _remove(self, subject: Subject) -> None:
        self._hook("before_delete", subject.ref)
        if not delete(self._operation, subject):
            raise ObjectError(subject.ref, "someone else replaced it meanwhile; apply again")
        wait_until_gone(self._operation, [subject])
        self._hook("after_delete", Outcome(subject.ref, "deleted", object=subject.object))

    def _done(self, hook: str, outcome: Outcome) -> None:
        self._operation.report(outcome)
        self._hook(hook, outcome)
