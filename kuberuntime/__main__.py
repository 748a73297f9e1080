"""`python -m kuberuntime run` and `python -m kuberuntime manifests`."""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from functools import partial

import structlog

from kubeclient import Client, KubeError
from kubeinstall import dump_yaml
from kuberuntime._flags import Flags
from kuberuntime._operator.building import build_manager, load
from kuberuntime._operator.manifests import operator_manifests
from workqueue import on_stop_signal

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.command(options)
    except KubeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _run(options: argparse.Namespace) -> None:
    flags = Flags(
        namespaces=options.namespace,
        listen=options.listen,
        default_listen=":8080",
        leader_elect=options.leader_elect,
        webhook_listen=options.webhook_listen,
        webhook_cert_dir=options.webhook_cert_dir,
        serves_webhooks=not options.no_webhooks,
    )
    # Until the manager takes the signals over there is nothing to wind down. The default action
    # would not do: the kernel ignores it for a container's first process.
    with on_stop_signal(lambda _: os._exit(0)):
        _configure_logs(options.log_level, options.log_format)
        build = load(options.target)
        with Client.from_config(options.kubeconfig, options.context) as client:
            build_manager(build, client, flags).run()


def _manifests(options: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # What the author's module prints is no manifest.
        manifests = operator_manifests(
            load(options.target),
            options.target,
            image=options.image,
            namespace=options.namespace,
            watch_namespaces=options.watch_namespace,
            cert_manager=options.cert_manager,
        )
    sys.stdout.buffer.write("---\n".join(map(dump_yaml, manifests)).encode())


def _configure_logs(level: str, form: str | None) -> None:
    as_json = form == "json" if form else not sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,  # As text, with no local variables.
            structlog.processors.JSONRenderer()
            if as_json
            else structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(_LEVELS[level]),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )


def _given(text: str) -> str:
    """An empty value is mostly a variable that was not set, and must not mean the default."""
    if not text.strip():
        raise argparse.ArgumentTypeError("the value is empty")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m kuberuntime")
    commands = parser.add_subparsers(required=True, metavar="{run,manifests}")
    run = commands.add_parser("run", help="run an operator until SIGTERM or Ctrl-C")
    run.set_defaults(command=_run)
    manifests = commands.add_parser("manifests", help="print what puts it on a cluster")
    manifests.set_defaults(command=_manifests)
    for command in (run, manifests):
        what = "a function that takes a Client and returns a Manager"
        command.add_argument("target", metavar="MODULE:FUNCTION", help=what)

    add = partial(run.add_argument, type=_given)
    add("--kubeconfig", metavar="FILE", help="instead of KUBECONFIG or the Pod's account")
    add("--context", metavar="NAME", help="the kubeconfig's context to use")
    add("-n", "--namespace", action="append", default=[], help="watch only this; can be repeated")
    add("--listen", metavar="HOST:PORT", help="for probes and metrics; :8080 by default")
    add("--webhook-listen", metavar="HOST:PORT", help=":9443 by default")
    add("--webhook-cert-dir", metavar="FOLDER", help="with tls.crt and tls.key, instead of its own")
    run.add_argument("--no-webhooks", action="store_true", help="do not serve the webhooks")
    run.add_argument("--leader-elect", action="store_true", help="work only while holding a Lease")
    run.add_argument("--log-level", choices=list(_LEVELS), default="info")
    run.add_argument("--log-format", choices=["console", "json"], help="json unless on a terminal")

    add = partial(manifests.add_argument, type=_given)
    add("--image", required=True, help="has the module and this library")
    add("-n", "--namespace", required=True, help="where the operator runs")
    add("--watch-namespace", action="append", default=[], help="instead of all; can be repeated")
    manifests.add_argument(
        "--cert-manager", action="store_true", help="leave the certificate to cert-manager"
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
