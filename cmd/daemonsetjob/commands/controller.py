"""`controller` and `crd`."""

import os
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob._signals import on_stop_signal
from daemonsetjob.commands.options import connect, parse_duration, version


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(StrEnum):
    JSON = "json"
    CONSOLE = "console"


def _flag(name: str, help: str, metavar: str | None = None, *aliases: str, **options: Any) -> Any:
    variable = "DAEMONSETJOB_" + name.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(name, *aliases, help=help, metavar=metavar, envvar=variable, **options)


def _duration(name: str, help: str) -> Any:
    return _flag(name, help, "DURATION", parser=parse_duration)


def controller(
    kubeconfig: Annotated[
        str | None,
        _flag("--kubeconfig", "Instead of $KUBECONFIG, the Pod's account, ~/.kube/config.", "FILE"),
    ] = None,
    context: Annotated[
        str | None, _flag("--context", "The kubeconfig context to use.", "NAME")
    ] = None,
    namespace: Annotated[
        str | None, _flag("--namespace", "Manage this namespace, instead of all.", "NAME", "-n")
    ] = None,
    selector: Annotated[
        str | None,
        _flag("--selector", "Manage only DaemonSetJobs with these labels.", "SELECTOR", "-l"),
    ] = None,
    workers: Annotated[
        int, _flag("--workers", "How many DaemonSetJobs to work on at once.", "N", min=1, max=1000)
    ] = 4,
    listen: Annotated[
        str, _flag("--listen", "Where to serve the probes and metrics.", "HOST:PORT")
    ] = ":8080",
    install_crd: Annotated[
        bool, _flag("--install-crd/--no-install-crd", "Create or upgrade the CRDs first.")
    ] = False,
    remove_invalid: Annotated[
        bool,
        _flag(
            "--remove-invalid/--no-remove-invalid",
            "Delete an invalid DaemonSetJob that has never had a Job.",
        ),
    ] = False,
    maintenance_namespaces: Annotated[
        list[str] | None,
        _flag(
            "--maintenance-namespace",
            "Let its DaemonSetJobs drain, reboot and label nodes. Can be repeated.",
            "NAME",
        ),
    ] = None,
    prometheus_url: Annotated[
        str | None, _flag("--prometheus-url", "Where pauseWhile is asked.", "URL")
    ] = None,
    prometheus_token_file: Annotated[
        str | None, _flag("--prometheus-token-file", "A bearer token for it.", "FILE")
    ] = None,
    prometheus_ca_file: Annotated[
        str | None, _flag("--prometheus-ca-file", "The CA of its certificate.", "FILE")
    ] = None,
    notify_url: Annotated[
        str | None, _flag("--notify-url", "Post the runs' milestones and failures here.", "URL")
    ] = None,
    qps: Annotated[
        float, _flag("--qps", "API requests a second; 0 for no limit.", "N", min=0)
    ] = 100,
    burst: Annotated[int, _flag("--burst", "API requests in a burst.", "N", min=1)] = 200,
    leader_elect: Annotated[
        bool, _flag("--leader-elect/--no-leader-elect", "Work only while holding a Lease.")
    ] = False,
    leader_elect_namespace: Annotated[
        str | None,
        _flag(
            "--leader-elect-namespace",
            "The Lease's namespace, instead of the Pod's or the context's.",
            "NAME",
        ),
    ] = None,
    leader_elect_id: Annotated[
        str, _flag("--leader-elect-id", "The Lease's name.", "NAME")
    ] = "daemonsetjob",
    lease_duration: Annotated[
        float,
        _duration("--leader-elect-lease-duration", "How long a standby waits for a silent leader."),
    ] = 15,
    renew_deadline: Annotated[
        float,
        _duration("--leader-elect-renew-deadline", "How long a leader goes on without a renewal."),
    ] = 10,
    retry_period: Annotated[
        float, _duration("--leader-elect-retry-period", "The time between two attempts.")
    ] = 2,
    log_level: Annotated[LogLevel, _flag("--log-level", "The least level to log.")] = LogLevel.INFO,
    log_format: Annotated[
        LogFormat | None, _flag("--log-format", "By default console on a terminal, else json.")
    ] = None,
) -> None:
    """Run the controller until SIGTERM or Ctrl-C."""
    # Until the manager takes the signals over there is nothing to wind down. The default action
    # would not do: the kernel ignores it for a container's first process.
    with on_stop_signal(lambda _: os._exit(0)):
        import structlog

        from controller import register
        from daemonsetjob.client.compose import parse_selector
        from daemonsetjob.client.heartbeat import keep_own_lease, mark_election_lease
        from daemonsetjob.client.install import (
            ensure_crd,
            require_maintenance_fields,
            require_server,
        )
        from daemonsetjob.client.presence import Scope
        from daemonsetjob.render.logs import configure_logs
        from kuberuntime import LeaderElection, Manager

        chosen = log_format or (LogFormat.CONSOLE if sys.stderr.isatty() else LogFormat.JSON)
        configure_logs(log_level, as_json=chosen is LogFormat.JSON)
        if not qps < float("inf"):
            raise Failure("--qps must be a finite number; 0 lifts the limit", ExitCode.USAGE)
        with connect(kubeconfig, context, qps=qps or None, burst=burst) as client:
            try:
                scope = Scope(namespace or "", parse_selector(selector or ""))
                election = None
                if leader_elect:
                    election = LeaderElection(
                        leader_elect_namespace or client.namespace,
                        leader_elect_id,
                        lease_duration=lease_duration,
                        renew_deadline=renew_deadline,
                        retry_period=retry_period,
                    )
                manager = Manager(
                    client,
                    "daemonsetjob",
                    listen=listen,
                    leader_election=election,
                    namespace=namespace,
                    gather=0.05,  # A rollout sends thousands of events, and a pass takes many.
                )
                register(
                    manager,
                    workers=workers,
                    selector=selector,
                    remove_invalid=remove_invalid,
                    maintenance_namespaces=maintenance_namespaces or (),
                    prometheus_url=prometheus_url,
                    prometheus_token_file=prometheus_token_file,
                    prometheus_ca_file=prometheus_ca_file,
                    notify_url=notify_url,
                )
            except ValueError as error:
                raise Failure(str(error), ExitCode.USAGE) from None
            if election:
                mark_election_lease(manager, scope, election)
            else:
                home = leader_elect_namespace or namespace or client.namespace
                keep_own_lease(manager, scope, home)
            require_server(client)
            if install_crd:
                ensure_crd(client)
            if maintenance_namespaces:
                require_maintenance_fields(client)
            structlog.get_logger("daemonsetjob").info(
                "starting", version=version(), server=client.server, namespace=namespace or "(all)"
            )
            manager.run()


def crd() -> None:
    """Print the CustomResourceDefinitions that the controller needs."""
    from api.crd import crd_yaml, report_crd_yaml

    sys.stdout.write(crd_yaml() + report_crd_yaml())
