import itertools

import pytest
from kubernetes.config import kube_config

from tests.support.docs import code_blocks
from tests.support.informing import check_example

EXAMPLES = [
    *code_blocks("docs/authors/client.md", "python"),
    *code_blocks("docs/authors/official-client.md", "python"),
    *code_blocks("docs/authors/kubetypes.md", "python"),
    "\n".join(code_blocks("docs/authors/typed-resources.md", "python")),
]


@pytest.mark.parametrize("code", EXAMPLES, ids=itertools.count())
def test_example_prints_what_its_comments_say(code, kube_sandbox, kube_namespace, monkeypatch):
    kubeconfig = str(kube_sandbox.write_kubeconfig(namespace=kube_namespace))
    monkeypatch.setenv("KUBECONFIG", kubeconfig)
    # The official package reads that variable when it is imported.
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", kubeconfig)
    check_example(code)
