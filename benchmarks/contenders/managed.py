"""A controller on this project's manager, with its defaults."""

from benchmarks.contenders.reconciler import Reconciler
from kubeclient import Client, Object
from kuberuntime import Manager


class Controller(Reconciler):
    def __init__(self, kubeconfig: str, namespace: str, threaded: bool) -> None:
        super().__init__()

        def reconcile(pod: Object) -> None:
            self.note(pod.annotations)

        async def reconcile_async(pod: Object) -> None:
            self.note(pod.annotations)

        manager = Manager(Client.from_config(kubeconfig), namespace=namespace)
        manager.control("v1", "Pod", reconcile if threaded else reconcile_async)
        manager.start()
